// Runs the accelerator under Verilator, as a host and its memory would, and checks its use of AXI.
//
// Standard input carries commands and standard output their answers, all as 32-bit words.
// src/simulator/mod.rs is the other end. COLUMNS and MEMORY_LATENCY come from the compiler's flags.

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <random>
#include <vector>

#include "Vswitchsum_accelerator.h"
#include "verilated.h"

namespace {

enum Command : uint32_t { WRITE_REGISTER, READ_REGISTER, WRITE_MEMORY, READ_MEMORY, WAIT, STALL };

constexpr uint32_t BEAT_BYTES = 4 * COLUMNS;
constexpr size_t MOST_BURSTS = 8;
constexpr int RESET_CYCLES = 64;

void require(bool holds, const char *fault) {
    if (holds) return;
    std::fprintf(stderr, "%s\n", fault);
    std::exit(1);
}

struct Burst {
    uint32_t word;  // The address of its next beat.
    uint32_t beats;
    uint64_t due;
};

class Board {
public:
    std::vector<uint32_t> memory;

    explicit Board(VerilatedContext *context) : top(context) {
        top.s_axi_awvalid = top.s_axi_wvalid = top.s_axi_arvalid = 0;
        top.s_axi_bready = top.s_axi_rready = 0;
        top.m_axi_arready = top.m_axi_awready = top.m_axi_wready = 0;
        top.m_axi_rvalid = top.m_axi_bvalid = top.m_axi_rresp = top.m_axi_bresp = 0;
        top.aresetn = 0;
        for (int n = 0; n < RESET_CYCLES; n++) clock();
        top.aresetn = 1;
    }

    void stall(uint32_t percent, uint32_t seed) {
        stall_percent = percent;
        random.seed(seed);
    }

    void write_register(uint32_t address, uint32_t value) {
        top.s_axi_awaddr = address;
        top.s_axi_wdata = value;
        top.s_axi_wstrb = 0xf;
        bool address_taken = false, data_taken = false, answered = false;
        while (!answered) {
            top.s_axi_awvalid = !address_taken && (top.s_axi_awvalid || goes());
            top.s_axi_wvalid = !data_taken && (top.s_axi_wvalid || goes());
            top.s_axi_bready = goes();
            address_taken |= top.s_axi_awvalid && top.s_axi_awready;
            data_taken |= top.s_axi_wvalid && top.s_axi_wready;
            answered = top.s_axi_bvalid && top.s_axi_bready;
            require(!answered || top.s_axi_bresp == 0, "a write to a register was refused");
            cycle();
        }
        top.s_axi_bready = 0;
    }

    uint32_t read_register(uint32_t address) {
        top.s_axi_araddr = address;
        bool taken = false, answered = false;
        uint32_t value = 0;
        while (!answered) {
            top.s_axi_arvalid = !taken && (top.s_axi_arvalid || goes());
            top.s_axi_rready = goes();
            taken |= top.s_axi_arvalid && top.s_axi_arready;
            answered = top.s_axi_rvalid && top.s_axi_rready;
            value = top.s_axi_rdata;
            cycle();
        }
        top.s_axi_rready = 0;
        return value;
    }

    void wait(uint64_t most_cycles) {
        for (uint64_t n = 0; !top.irq; n++) {
            require(n < most_cycles, "the circuit did not finish its batch");
            cycle();
        }
        require(reads.empty() && writes.empty() && answers.empty(), "it finished in mid-burst");
    }

private:
    Vswitchsum_accelerator top;
    std::deque<Burst> reads, writes;
    std::deque<uint64_t> answers;  // When each finished write is answered.
    std::minstd_rand random;
    uint32_t stall_percent = 0;
    uint64_t now = 0;

    bool goes() { return stall_percent == 0 || random() % 100 >= stall_percent; }

    void clock() {
        top.aclk = 0;
        top.eval();
        top.aclk = 1;
        top.eval();
    }

    Burst burst(uint32_t address, uint32_t length) {
        uint32_t bytes = (length + 1) * BEAT_BYTES;
        require(address % BEAT_BYTES == 0, "a burst is not aligned");
        require(address % 4096 + bytes <= 4096, "a burst crosses a 4 KiB boundary");
        require(uint64_t{address} + bytes <= 4 * memory.size(), "a burst is outside the memory");
        return {address / 4, length + 1, now + MEMORY_LATENCY};
    }

    // All the circuit's outputs follow from its registers, so they can be read before its inputs are set.
    void cycle() {
        top.m_axi_arready = reads.size() < MOST_BURSTS && goes();
        top.m_axi_awready = writes.size() < MOST_BURSTS && goes();
        top.m_axi_wready = !writes.empty() && goes();
        top.m_axi_bvalid |= !answers.empty() && answers.front() <= now && goes();
        if (!top.m_axi_rvalid && !reads.empty() && reads.front().due <= now && goes()) {
            top.m_axi_rvalid = 1;
            top.m_axi_rlast = reads.front().beats == 1;
            std::memcpy(&top.m_axi_rdata, &memory[reads.front().word], BEAT_BYTES);
        }

        bool read = top.m_axi_rvalid && top.m_axi_rready;
        bool answered = top.m_axi_bvalid && top.m_axi_bready;
        if (read && !advance(reads.front())) reads.pop_front();
        if (answered) answers.pop_front();
        if (top.m_axi_wvalid && top.m_axi_wready) take_beat();
        if (top.m_axi_arvalid && top.m_axi_arready) reads.push_back(burst(top.m_axi_araddr, top.m_axi_arlen));
        if (top.m_axi_awvalid && top.m_axi_awready) writes.push_back(burst(top.m_axi_awaddr, top.m_axi_awlen));

        bool ar_waits = top.m_axi_arvalid && !top.m_axi_arready;
        bool aw_waits = top.m_axi_awvalid && !top.m_axi_awready;
        bool w_waits = top.m_axi_wvalid && !top.m_axi_wready;
        uint32_t araddr = top.m_axi_araddr, awaddr = top.m_axi_awaddr;
        clock();
        now++;
        require(!ar_waits || (top.m_axi_arvalid && top.m_axi_araddr == araddr), "a read was withdrawn");
        require(!aw_waits || (top.m_axi_awvalid && top.m_axi_awaddr == awaddr), "a write was withdrawn");
        require(!w_waits || top.m_axi_wvalid, "a beat was withdrawn");
        if (read) top.m_axi_rvalid = 0;
        if (answered) top.m_axi_bvalid = 0;
    }

    // Says whether the burst has more beats.
    static bool advance(Burst &burst) {
        burst.word += COLUMNS;
        return --burst.beats > 0;
    }

    void take_beat() {
        std::memcpy(&memory[writes.front().word], &top.m_axi_wdata, BEAT_BYTES);
        bool more = advance(writes.front());
        require(top.m_axi_wlast != more, "wlast is not on a burst's last beat");
        if (more) return;
        writes.pop_front();
        answers.push_back(now + MEMORY_LATENCY);
    }
};

void send(const uint32_t *words, size_t count) {
    require(std::fwrite(words, 4, count, stdout) == count && std::fflush(stdout) == 0, "the host left");
}

}  // namespace

int main() {
    // Registers and memories start with random bits, so that nothing can lean on their being zero.
    VerilatedContext context;
    context.threads(1);
    context.randReset(2);
    context.randSeed(1);
    Board board(&context);

    uint32_t command[3];
    while (std::fread(command, 4, 3, stdin) == 3) {
        uint32_t first = command[1], second = command[2];
        switch (command[0]) {
        case WRITE_REGISTER:
            board.write_register(first, second);
            break;
        case READ_REGISTER: {
            uint32_t value = board.read_register(first);
            send(&value, 1);
            break;
        }
        case WRITE_MEMORY:  // `first` words follow, and `second` more are left for the results.
            board.memory.assign(size_t{first} + second, 0);
            require(std::fread(board.memory.data(), 4, first, stdin) == first, "the host left");
            break;
        case READ_MEMORY:
            require(size_t{first} + second <= board.memory.size(), "a read is outside the memory");
            send(&board.memory[first], second);
            break;
        case WAIT:
            board.wait(uint64_t{second} << 32 | first);
            break;
        case STALL:
            board.stall(first, second);
            break;
        default:
            require(false, "unknown command");
        }
    }
}
