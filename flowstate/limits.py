"""The sizes past which input is refused. docs/limits.md gives the reason for each."""

MIB = 2**20

CELL_BYTES = 16 * MIB
UNPACKED_BYTES = 128 * MIB
INPUT_BYTES = 80 * MIB
# In input that is longer than a cell. Parsing more would take gigabytes, only to refuse the result.
INPUT_ITEMS = 2_000_000
DEPTH = 200
CELL_DEPTH = 63

TRANSACTION_ROWS = 100_000
TRANSACTION_BYTES = 128 * MIB

# A run's message is listed with it, in a Cypress attribute.
MESSAGE_CHARACTERS = 4_000

# A run's parts are each an open file, and some systems allow a process only 256 of those.
PARTS = 200
# All that a script brings along to an operation's jobs.
SHIPPED_BYTES = 1024 * MIB
