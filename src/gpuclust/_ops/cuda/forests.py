"""Work on the edges of a graph. The portable path's array steps are already parallel, so a card runs those."""

from gpuclust._ops.portable.forests import condense as condense
from gpuclust._ops.portable.forests import dendrogram as dendrogram
from gpuclust._ops.portable.forests import join_partners as join_partners
from gpuclust._ops.portable.forests import lowest_connected as lowest_connected
from gpuclust._ops.portable.subtrees import beats_descendants as beats_descendants
from gpuclust._ops.portable.subtrees import highest_marked as highest_marked
from gpuclust._ops.portable.subtrees import subtree_least as subtree_least
from gpuclust._ops.portable.subtrees import subtree_sums as subtree_sums
