`default_nettype none

// Lane n of `out` is lane n + `amount` of `in`, wrapping round.
module switchsum_rotator #(
    parameter LANES = 2
) (
    input  wire [$clog2(LANES)-1:0] amount,
    input  wire [     32*LANES-1:0] in,
    output wire [     32*LANES-1:0] out
);
  localparam LANE_BITS = $clog2(LANES);

  genvar n;
  generate
    for (n = 0; n < LANE_BITS; n = n + 1) begin : stage
      wire [32*LANES-1:0] given, turned;
      if (n == 0) begin : first
        assign given = in;
      end else begin : later
        assign given = stage[n-1].turned;
      end
      assign turned = amount[n] ? {given[(32<<n)-1:0], given[32*LANES-1:32<<n]} : given;
    end
  endgenerate

  assign out = stage[LANE_BITS-1].turned;
endmodule

`default_nettype wire
