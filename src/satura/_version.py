"""The release, for the parts that lie below the public package."""

VERSION = "0.1.0"
