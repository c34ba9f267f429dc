"""Where jobs and their results are kept: a folder or a bucket."""
