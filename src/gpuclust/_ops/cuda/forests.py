"""Work on the edges of a graph. The portable path's array steps are already parallel, so a card runs those."""

from gpuclust._ops.portable.forests import condense as condense
from gpuclust._ops.portable.forests import join_partners as join_partners
from gpuclust._ops.portable.forests import lowest_connected as lowest_connected
