"""The only writer of traces. It turns streams of events and samples into blocks and summaries."""
