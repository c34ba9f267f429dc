"""The public API: `optimize`, its options, results, sessions and the saved folder."""
