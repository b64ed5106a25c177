"""The kernel's frames, whose samples can count to the user's function that entered it."""

import re

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.model import MORE_PATHS_INDEX, NONE, TRUNCATED_INDEX, Region, RegionKind
from timeloom.formats.profiles.sampled_time import innermost
from timeloom.formats.query.selection import Selection, module_name
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import Tree

_KERNEL = re.compile(r"\[(guest\.)?kernel|(no-)?vmlinu[xz]($|[-.])|.*\.ko(\.(gz|xz|zst|debug))?$")


def _may_be_loaded(region: Region) -> bool:
    """The kernel's modules and BPF programs have names such as `[ext4]`, and so has the user's `[vdso]`."""
    return not region.module.startswith("/") and (bool(region.module) or region.kind == RegionKind.ARTIFICIAL)


def _signs(trace: Trace) -> Flags:
    """For each region, whether it is the kernel's, and whether it is if the kernel calls it."""
    modules = {each for each in {r.module for r in trace.regions} if _KERNEL.match(module_name(each))}
    return np.array([(region.module in modules, _may_be_loaded(region)) for region in trace.regions]).T


def kernel_nodes(trace: Trace, tree: Tree) -> Flags:
    """For each node, whether it runs in the kernel."""
    sure, perhaps = trace.remembered("signs of the kernel", None, lambda: _signs(trace))[:, tree.region]
    found: Flags = sure | perhaps & (innermost(tree, sure) != NONE) if sure.any() else sure
    return found


def kernel_regions(trace: Trace) -> Ints:
    """Those that any stack has in the kernel."""
    return trace.remembered(
        "kernel regions", None, lambda: np.unique(trace.stacks.region[kernel_nodes(trace, trace.stacks)])
    )


def folded_kernel(trace: Trace, selection: Selection, tree: Tree) -> Flags:
    """The nodes that join their callers. A stack with no user frame, such as a kernel thread's, stays."""
    if not selection.fold_kernel or selection.chosen_metric(trace).form == "calls":
        return np.zeros(len(tree), np.bool_)
    kernel = kernel_nodes(trace, tree)
    users = innermost(tree, ~kernel & ~np.isin(tree.region, (MORE_PATHS_INDEX, TRUNCATED_INDEX)))
    folded: Flags = kernel & (users != NONE)
    return folded
