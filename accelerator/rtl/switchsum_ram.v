`default_nettype none

// A memory with one write port and one read port. A read takes one cycle. Reading an address in the
// cycle in which it is written gives an undefined word.
module switchsum_ram #(
    parameter WIDTH        = 32,
    parameter DEPTH        = 2,
    parameter ADDRESS_BITS = 1,
    // "distributed", "block" or "ultra". Only synthesis reads it.
    /* verilator lint_off UNUSEDPARAM */
    parameter STYLE        = "block"
    /* verilator lint_on UNUSEDPARAM */
) (
    input  wire                    clock,
    input  wire                    write,
    input  wire [ADDRESS_BITS-1:0] write_address,
    input  wire [       WIDTH-1:0] write_word,
    input  wire                    read,
    input  wire [ADDRESS_BITS-1:0] read_address,
    output reg  [       WIDTH-1:0] read_word
);
  localparam BITS = $clog2(DEPTH);

  (* ram_style = STYLE, no_rw_check *)
  reg [WIDTH-1:0] words[0:DEPTH-1];

  always @(posedge clock) begin
    if (write) words[write_address[BITS-1:0]] <= write_word;
    if (read) read_word <= words[read_address[BITS-1:0]];
  end

  // All memories share one width of address, which is that of the largest.
  wire unused_high_bits = &{write_address, read_address};
endmodule

`default_nettype wire
