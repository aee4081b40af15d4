`default_nettype none

// Adds COUNT words in $clog2(COUNT) cycles, and takes new ones in every cycle.
module switchsum_tree #(
    parameter COUNT = 2
) (
    input  wire                clock,
    input  wire                working,
    input  wire [32*COUNT-1:0] words,
    output wire [        31:0] sum
);
  localparam LEVELS = $clog2(COUNT);

  genvar l, n;
  generate
    for (l = 0; l <= LEVELS; l = l + 1) begin : level
      for (n = 0; (n << l) < COUNT; n = n + 1) begin : node
        wire [31:0] value;
        if (l == 0) begin : leaf
          assign value = words[32*n+:32];
        end else if (((2 * n + 1) << (l - 1)) < COUNT) begin : pair
          switchsum_adder adder (
              .clock  (clock),
              .working(working),
              .a      (level[l-1].node[2*n].value),
              .b      (level[l-1].node[2*n+1].value),
              .sum    (value)
          );
        end else begin : single
          switchsum_delay #(32, 1) delay (clock, level[l-1].node[2*n].value, value);
        end
      end
    end
  endgenerate

  assign sum = level[LEVELS].node[0].value;

  wire unused_with_one_word = clock & working;
endmodule

`default_nettype wire
