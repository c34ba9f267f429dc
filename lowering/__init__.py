"""Graph to loop IR: kernel schedules, their costs, and memory planning."""
