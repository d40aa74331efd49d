"""Steps that change only a few entries of a large carry, which can then be written in place."""

from collections.abc import Sequence
from typing import NamedTuple, TypeGuard

from derivant.computations import build, terms
from derivant.computations.nodes import Gather, Map, Node, Scatter, Sum, walk
from derivant.expressions.index import (
    Compound,
    Index,
    IndexMap,
    Lookup,
    Shape,
    compose,
    identity,
    lookup,
    ravel,
)
from derivant.optimize.schedule.assembly import Assembly, pieces_of

# A patch is at most one in this many of the entries. Each patch is compared with every other.
_MIN_RATIO, _MAX_PATCHES = 8, 16
# A smaller array is computed whole in a few vector operations.
_MIN_SIZE = 64

# Some entries of an array: an index, and the shape that it runs over.
Site = tuple[IndexMap, Shape]


class Patch(NamedTuple):
    """The new `values` of the entries at an index."""

    values: Node
    flat_index: Index


def _is_small_scatter(node: Node) -> bool:
    return isinstance(node, Scatter) and max(node.source.size * _MIN_RATIO, _MIN_SIZE) <= node.size


def _is_broadcast(node: Node) -> TypeGuard[Gather]:
    if not isinstance(node, Gather) or len(node.read) != len(node.index):
        return False
    steps = zip(node.index, node.source.shape)
    return all(entry.axis and entry.axis.extent == extent for entry, extent in steps)


def _is_elementwise(node: Node) -> bool:
    return bool(node.shape) and (isinstance(node, Map | Sum) or _is_broadcast(node))


def _elementwise_part(root: Node) -> list[Node]:
    """The elementwise operations that lead to a node, and their operands."""
    return walk([root], lambda x: not _is_elementwise(x))


def _entries(root: Node, index: IndexMap, shape: Shape) -> Node:
    """A gather of the node, for which none of its other entries is computed."""
    done: dict[Node, Node] = {}
    for node in build.visiting(walk([root], lambda x: not (x.shape and isinstance(x, Map | Sum)))):
        if not node.shape:
            done[node] = node
        elif isinstance(node, Map | Sum):
            done[node] = build.rebuild(node, [done[x] for x in node.operands])
        elif _is_broadcast(node) and node.source.shape:
            done[node] = _entries(node.source, compose(node.index, node.shape, index), shape)
        elif _is_small_scatter(node):
            parts = [
                part
                for term in terms.terms_of(node)
                for part in terms.gather_term(term, node.ndim, terms.matches(term, index, shape))
            ]
            done[node] = terms.assemble(parts, shape, node.dtype)
        else:
            done[node] = build.gather(node, index, shape)
    return done[root]


def with_direct_reads(roots: Sequence[Node]) -> list[Node]:
    """Reading a few entries of a patched array then no longer needs all of it."""

    def change(node: Node) -> Node:
        if not isinstance(node, Gather) or node.size * _MIN_RATIO > node.source.size:
            return node
        is_patched = any(map(_is_small_scatter, _elementwise_part(node.source)))
        return _entries(node.source, node.index, node.shape) if is_patched else node

    return build.rewrite(roots, change)


def _widened(site: Site, broadcast: Gather) -> Site:
    """The entries of a broadcast that read those of its source."""
    index, shape = site
    free = [k for k in range(broadcast.ndim) if k not in broadcast.read]
    extents = tuple(broadcast.shape[k] for k in free)
    places = dict(zip(free, identity(extents, len(shape))))
    places |= {entry.axis.position: at for entry, at in zip(broadcast.index, index) if entry.axis}
    return tuple(places[k] for k in range(broadcast.ndim)), shape + extents


def patches_of(update: Node, carry: Node) -> list[Patch]:
    """Where the update differs from the carry, if that is known to be in a few places."""
    sites: dict[Node, dict[Site, None]] = {}
    elsewhere: dict[Node, Node] = {}
    for node in _elementwise_part(update):
        if isinstance(node, Scatter) and _is_small_scatter(node):
            sites[node] = {(node.index, node.source.shape): None}
            elsewhere[node] = build.zeros(node.shape, node.dtype)
        elif not _is_elementwise(node):
            sites[node], elsewhere[node] = {}, node
        elif _is_broadcast(node):
            sites[node] = dict.fromkeys(_widened(site, node) for site in sites[node.source])
        else:
            sites[node] = dict.fromkeys(site for x in node.operands for site in sites[x])
    if not 0 < len(sites[update]) <= _MAX_PATCHES:
        return []
    if build.rewrite([update], replaced=elsewhere)[0] is not carry:
        return []
    return [Patch(_entries(update, *site), ravel(site[0], carry.shape)) for site in sites[update]]


def patching(patches: Sequence[Patch], carry: Node) -> tuple[dict[Node, Node], Node]:
    """A placeholder for each node that the patches read, and their writes in terms of those.

    The step stores those nodes, so that it has done with the old carry before that changes.
    """
    read = [x for patch in patches for x in (patch.values, *patch.flat_index.sources)]
    held: dict[Node, Node] = {x: build.placeholder(x.shape, x.dtype) for x in read}

    def change(atom: Compound, inner: Index) -> Index:
        if isinstance(atom, Lookup) and atom.source in held:
            return lookup(held[atom.source], inner, atom.extent)
        return atom.of(inner)

    pieces = [x for values, at in patches for x in pieces_of(held[values], at.rewrite(change))]
    return held, Assembly(tuple(pieces), (), False, (), carry.shape)
