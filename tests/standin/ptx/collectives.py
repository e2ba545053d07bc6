"""Instructions that involve other threads, or that finish later. The machine does their work."""

from standin.ptx.instruction import assign, translates

# A kernel with any of these needs a fiber for each thread.
COLLECTIVES = {"activemask", "bar", "barrier", "cp", "ldmatrix", "match", "mbarrier", "mma", "redux", "shfl", "vote"}

BULK = "bulk shared::cluster mbarrier::complete_tx::bytes"
BLOCK_VOTES = {"popc": "block_barrier({})", "or": "block_barrier({}) != 0", "and": "block_barrier(!{}) == 0"}
WARP_VOTES = {"ballot": "ballot({}, {})", "any": "ballot({}, {}) != 0", "all": "ballot(!{}, {}) == 0"}
SHUFFLES = {"up": "SHUFFLE_UP", "down": "SHUFFLE_DOWN", "bfly": "SHUFFLE_XOR", "idx": "SHUFFLE_INDEX"}
REDUCTIONS = {name: f"REDUCE_{name.upper()}" for name in ("add", "min", "max", "and", "or", "xor")}


@translates("bar barrier", f"sync cta aligned warp red {' '.join(BLOCK_VOTES)}")
def barrier(instruction):
    if instruction.has("warp"):
        return f"ballot(0, {instruction.bits(0)});"
    if instruction.has("red"):
        instruction.require(len(instruction.operands) == 3)
        return instruction.write_bits(instruction.choose(BLOCK_VOTES).format(instruction.bits(2)))
    if len(instruction.operands) == 2:
        return f"partial_barrier({instruction.bits(0)}, {instruction.bits(1)});"
    return "block_barrier(0);"


@translates("activemask")
def active_mask(instruction):
    return instruction.write("live_lanes()")


@translates("shfl", f"sync {' '.join(SHUFFLES)}")
def shuffle(instruction):
    """In `shfl d|p`, p tells whether the source lane was in range."""
    value, _, in_range = instruction.operands[0].partition("|")
    arguments = ", ".join(instruction.bits(i) for i in (1, 2, 3, 4))
    statements = [
        "u64 in_range;",
        f"u32 value = shuffle({instruction.choose(SHUFFLES)}, {arguments}, &in_range);",
        assign(value, "value"),
        assign(in_range or "_", "in_range"),
    ]
    return " ".join(statements)


@translates("vote", f"sync {' '.join(WARP_VOTES)}")
def vote(instruction):
    return instruction.write(instruction.choose(WARP_VOTES).format(instruction.bits(1), instruction.bits(2)))


@translates("match", "any sync")
def match(instruction):
    return instruction.write(f"match_any({instruction.read(1)}, {instruction.bits(2)})")


@translates("redux", f"sync {' '.join(REDUCTIONS)}", floats=False)
def reduce(instruction):
    reduction = instruction.choose(REDUCTIONS)
    return instruction.write(f"warp_reduce({reduction}, {instruction.read(1)}, {instruction.bits(2)})")


@translates("mma", "sync aligned m16n8k16 m16n8k4 row col")
def multiply_matrices(instruction):
    if instruction.opcode == "mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64":
        values = ", ".join(bits for i in (1, 2, 3) for bits in instruction.element_bits(i))
        call = f"struct WideFragments fragments = {{ {values} }}; multiply_wide_matrices(&fragments);"
        # A thread's 16 multiply-adds run at twice the rate of plain ones.
        return f"{call} work.float64 += 8; {instruction.write_elements('fragments.sums')}"
    instruction.require(instruction.opcode == "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32")
    a, b, sums = (", ".join(instruction.element_bits(i)) for i in (1, 2, 3))
    fragments = f"struct Fragments fragments = {{ {{{a}}}, {{{b}}}, {{{sums}}} }};"
    return f"{fragments} multiply_matrices(&fragments); {instruction.write_elements('fragments.sums')}"


@translates("ldmatrix", "sync aligned m8n8 x1 x2 x4 shared shared::cta")
def load_matrices(instruction):
    call = f"load_matrices(words, {len(instruction.elements(0))}, {instruction.pointer(1, 16)});"
    return f"u32 words[4]; {call} {instruction.write_elements('words')}"


@translates("wgmma", "mma_async sync aligned m64n128k16 fence commit_group wait_group")
def multiply_in_group(instruction):
    """Only the form that subtracts the product from the sums is supported."""
    if not instruction.has("mma_async"):
        return "ballot(0, ~0u);"  # the whole warp's products are done once it has met
    instruction.require(instruction.operands[3:] == ["1", "-1", "1", "0", "0"])
    sums = instruction.element_bits(0)
    call = f"multiply_in_group(sums, {len(sums)}, {instruction.bits(1)}, {instruction.bits(2)});"
    count = f"work.tensor += {len(sums) // 4};"  # as many `mma` would do the same
    return f"u32 sums[] = {{{', '.join(sums)}}}; {call} {count} {instruction.write_elements('sums')}"


@translates("mbarrier", "init arrive expect_tx try_wait parity shared")
def use_copy_barrier(instruction):
    """Only barriers at which one thread arrives, to say what bulk copies will bring, are supported."""
    if instruction.has("init"):
        instruction.require(instruction.operands[1] == "1")
        return f"*(u64*){instruction.pointer(0, 8)} = 0;"
    if instruction.has("try_wait"):
        return instruction.write_bits(f"has_passed_phase({instruction.pointer(1, 8)}, {instruction.bits(2)})")
    instruction.require(instruction.has("expect_tx"))
    return f"((u32*){instruction.pointer(1, 8)})[1] = {instruction.bits(2)};"


@translates("cp", f"async ca cg shared shared::cta global commit_group wait_group wait_all {BULK}")
def copy_asynchronously(instruction):
    if instruction.has("bulk"):
        source = f"aligned({instruction.address(1)}, 16)"
        return (
            f"copy_in_bulk({instruction.pointer(0, 16)}, {source}, {instruction.bits(2)}, {instruction.pointer(3, 8)});"
        )
    if instruction.has("commit_group"):
        return "commit_copies();"
    if instruction.has("wait_group"):
        return f"wait_for_copies({instruction.bits(0)});"
    if instruction.has("wait_all"):
        return "commit_copies(); wait_for_copies(0);"
    size = instruction.bits(2)
    # A fourth operand is the number of bytes to read, or a predicate that says to read none.
    source_size = instruction.bits(-1)
    if instruction.operands[-1].lstrip("%").startswith("p"):
        source_size = f"{source_size} ? 0 : {size}"
    source = f"aligned({instruction.address(1)}, {size})"
    return f"start_copy({instruction.pointer(0, size)}, {source}, {size}, {source_size});"
