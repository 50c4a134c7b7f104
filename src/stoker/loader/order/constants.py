"""Every number that the order depends on. Changing one needs a new format version.

Some have twins in the reading code. Those may be tuned, which changes speed and memory, not order.
"""

# Dividing `memory`: batches get this part of it, or else room for so many batches and chunks.
BATCH_SHARE = 4
FEWEST_BATCHES = 3
SCRATCH_CHUNKS = 2

# A chunk's scratch is larger than the chunk by a part of it and by a page, in whole lines.
SCRATCH_GROWTH = 64
SCRATCH_PAGE = 4096
SCRATCH_LINE = 64
PLAIN_SCRATCH_BYTES = 64 * 1024
# A row group that a library decodes counts as its stored bytes, up to this.
GROUP_SCRATCH_BYTES = 16 << 20

# Rows that are not compressed together make row groups of this size, and of at least a page.
PLAIN_GROUP_BYTES = 256 * 1024
PAGE = 4096
# Rows that lie more than this many row groups apart are read apart, skipping those between.
WIDEST_GAP = 2

# The bytes that are counted for the bookkeeping of a run of rows, of a chunk and of a sample.
RUN_OVERHEAD = 256
CHUNK_OVERHEAD = 64
SAMPLE_OVERHEAD = 32
# And for that of a variable-length row out of such a row group.
GROUP_ROW_OVERHEAD = 16

# When data is streamed, small columns such as labels may keep this part of the budget.
SMALL_COLUMNS_SHARE = 8

# The shuffle window is refilled in about this many steps, one block of row groups at a time.
WINDOW_STEPS = 8
# Workers stay busy only if two blocks are read at once. One of up to this size is not counted.
SMALL_BLOCK_BYTES = 16 << 20
# A block that is made larger to hold a whole batch takes at most this part of the window.
LARGEST_BLOCK_SHARE = 3

# A row group this many times as long as its windows' overhang decodes 1.25 times its own rows.
OVERHANG_FACTOR = 4
# Row groups are joined for that only while the shuffle window still holds this many.
FEWEST_JOINED_GROUPS = 4
# Ragged rows that are stored flat make row groups of up to so many chunks, as long as the shuffle
# window still holds so many groups.
MOST_RAGGED_CHUNKS = 32
FEWEST_RAGGED_GROUPS = 96
# A volume's patches stay in one group only if the shuffle window holds this many volumes.
FEWEST_VOLUMES = 3

# With remote data, batches get this part of `memory`. Bytes under way get as much, or if it is
# more, a larger part up to a limit. That much keeps a gigabyte a second coming at 200 ms.
REMOTE_SHARE = 8
LARGEST_FETCH_SHARE = 3
AMPLE_FETCH_BYTES = 250_000_000
# Remote row groups are joined up to this size, as long as the window still holds so many. About
# 256 of those are then mixed at once, which is as good as a full shuffle.
REMOTE_GROUP_BYTES = 4 << 20
FEWEST_REMOTE_GROUPS = 320
