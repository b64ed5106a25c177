"""The panels beside the timeline, in the order of their tabs."""

from timeloom.viewer.app.panels import breakdown, callers, durations, flame, flat, parallel, source, tree
from timeloom.viewer.app.panels.panel import Panel

PANELS: dict[str, Panel] = {
    "flat": Panel("Profile", "flat", flat.query),
    "tree": Panel("Tree", "tree", tree.query),
    "flame": Panel("Flame", "flame", flame.query),
    "callers": Panel("Callers", "callers", callers.query),
    "durations": Panel("Durations", "durations", durations.query),
    "source": Panel("Source", "source", source.query),
    "breakdown": Panel("Breakdown", "breakdown", breakdown.query, breakdown.suits),
    "imbalance": Panel("Imbalance", "imbalance", parallel.imbalance_query, parallel.has_several_threads),
    "waits": Panel("Waits", "waits", parallel.waits_query, parallel.has_waits),
    "messages": Panel("Messages", "messages", parallel.messages_query, parallel.has_messages),
}
