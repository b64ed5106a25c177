"""The team server: a web application over a catalogue and its folder of traces."""
