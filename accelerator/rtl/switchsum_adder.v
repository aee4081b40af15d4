`default_nettype none

// Adds two words. The most negative word stands for an invalid number, as NaN does in floating
// point: an overflow makes one, and every sum that takes one in gives one out.
module switchsum_adder (
    input  wire        clock,
    input  wire        working,
    input  wire [31:0] a,
    input  wire [31:0] b,
    output reg  [31:0] sum
);
  localparam [31:0] INVALID = 32'h8000_0000;

  wire [31:0] wrapped = a + b;
  wire overflow = a[31] == b[31] && wrapped[31] != a[31];

  // In this order the constant goes in by the flip-flops' own set and reset, and takes no multiplexer.
  always @(posedge clock)
    if (working && (overflow || a == INVALID || b == INVALID)) sum <= INVALID;
    else if (working) sum <= wrapped;
endmodule

`default_nettype wire
