"""The repairs that several readers make."""

from timeloom.formats.model import Notice

SKIPPED_LINES = Notice("skipped_lines", "Lines that could not be read were left out: {count}.", missing=True)
HEADING_LINES = Notice("heading_lines", "Lines above the data were taken for a heading: {count}.")
CUT_SHORT = Notice("cut_short", "The file is cut short. All that came before the cut was read.", missing=True)
UNENDED = Notice("unended_line", "The last line has no end, so the file may be cut short within it.")
NEGATIVE = Notice(
    "negative_values", "Figures that are negative, as in a difference of profiles, are summed so: {count}."
)
INCOMPLETE = Notice(
    "incomplete_export", "The export that made this file lacked calls or samples of its run.", missing=True
)
INCOMPLETE_NOTE = "timeloom incomplete"  # The comment by which an export says so.
ROUNDED = Notice("rounded_counts", "Figures that were not whole numbers were rounded: {count}.")
