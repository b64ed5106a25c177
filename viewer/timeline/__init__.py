"""What the timeline draws: its rows, their rasters, and picking in them. It needs no Bokeh."""
