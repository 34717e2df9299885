"""Forest Path Cutting, from UnOVOST (Luiten, Zulfikar and Leibe, 2020).

Tracklets are numbered from 0 in order of their first frame.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

_TEMPORAL, _VISUAL = 0.9, 0.1


def grow_forest(candidates: Iterable[Mapping[int, float]]) -> list[int | None]:
    """Each tracklet's predecessor, given its similarity to each earlier one that it may follow.

    It takes the most similar, but moves on while the next most similar is that one's own successor,
    so that it doesn't skip a tracklet of the same object.
    """
    parents: list[int | None] = []
    for similarities in candidates:
        choice = None
        for candidate in sorted(similarities, key=lambda c: -similarities[c]):
            if choice is not None and parents[candidate] != choice:
                break
            choice = candidate
        parents.append(choice)
    return parents


def cut_forest(
    parents: Sequence[int | None],
    spans: Sequence[tuple[int, int]],
    similarity: Callable[[int, int], float | None],
) -> list[list[int]]:
    """Cut the best root-to-leaf path out of each tree, then out of what is left, until nothing is.

    A path scores 0.9 × the share of its tree's frames that it covers + 0.1 × the least similarity of
    two of its tracklets. `spans` are first and last frames. `similarity(earlier, later)` is None for
    tracklets too far apart to compare.
    """
    children: dict[int | None, list[int]] = defaultdict(list)
    for node, parent in enumerate(parents):
        children[parent].append(node)

    def lineage(node: int, root: int) -> Iterable[int]:
        while node != root:
            node = parents[node]  # type: ignore[assignment]
            yield node

    def best_leaf(root: int) -> int:
        leaves, stack = [], [(root, 0, 1.0)]
        while stack:
            node, covered, weakest = stack.pop()
            covered += spans[node][1] - spans[node][0] + 1
            for ancestor in lineage(node, root):
                if (value := similarity(ancestor, node)) is None:
                    break
                weakest = min(weakest, value)
            stack += [(child, covered, weakest) for child in children[node]]
            if not children[node]:
                leaves.append((covered, weakest, spans[node][1], node))
        extent = max(end for _, _, end, _ in leaves) - spans[root][0] + 1
        return max((_TEMPORAL * c / extent + _VISUAL * w, end, node) for c, w, end, node in leaves)[2]

    paths, roots = [], children[None].copy()
    while roots:
        root = roots.pop()
        leaf = best_leaf(root)
        path = {leaf, *lineage(leaf, root)}
        roots += [child for node in path for child in children[node] if child not in path]
        paths.append(sorted(path))
    return sorted(paths)
