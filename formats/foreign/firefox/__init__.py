"""The Firefox Profiler's formats, which samply writes too."""
