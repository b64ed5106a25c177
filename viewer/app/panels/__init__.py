"""The panels beside the timeline, in the order of their tabs."""

from timeloom.viewer.app.panels import breakdown, callers, durations, flame, flat, parallel, source, tree
from timeloom.viewer.app.panels.figures import has_stacks
from timeloom.viewer.app.panels.panel import Panel, folding_kernel

PANELS: dict[str, Panel] = {
    "flat": Panel("Profile", "flat", folding_kernel(flat.query)),
    "tree": Panel("Tree", "tree", folding_kernel(tree.query), has_stacks),
    "flame": Panel("Flame", "flame", folding_kernel(flame.query), has_stacks),
    "callers": Panel("Callers", "callers", folding_kernel(callers.query), callers.suits),
    "durations": Panel("Durations", "durations", durations.query, durations.suits, of_time=True),
    "source": Panel("Source", "source", source.query, source.suits),
    "breakdown": Panel("Breakdown", "breakdown", breakdown.query, breakdown.suits, of_time=True),
    "imbalance": Panel("Imbalance", "imbalance", parallel.imbalance_query, parallel.has_several_threads),
    "waits": Panel("Waits", "waits", parallel.waits_query, parallel.has_waits, of_time=True),
    "messages": Panel("Messages", "messages", parallel.messages_query, parallel.has_messages, of_time=True),
}
