`default_nettype none

// A shift register, which keeps a control signal in step with the data that it steers.
module switchsum_delay #(
    parameter WIDTH  = 1,
    parameter CYCLES = 1
) (
    input  wire             clock,
    input  wire [WIDTH-1:0] in,
    output wire [WIDTH-1:0] out
);
  genvar n;
  generate
    for (n = 0; n <= CYCLES; n = n + 1) begin : stage
      wire [WIDTH-1:0] value;
      if (n == 0) begin : first
        assign value = in;
      end else begin : later
        reg [WIDTH-1:0] held;
        always @(posedge clock) held <= stage[n-1].value;
        assign value = held;
      end
    end
  endgenerate

  assign out = stage[CYCLES].value;

  wire unused_without_cycles = clock;
endmodule

`default_nettype wire
