"""The representations that the stages exchange: graphs, loops, programs and targets."""
