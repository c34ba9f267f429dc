"""Schedules: functions that write the loop IR of a fused region, for any vector width."""
