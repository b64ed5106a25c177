"""pprof's protobuf profiles."""
