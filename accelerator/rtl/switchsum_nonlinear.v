`default_nettype none

// A thread's nonlinear unit: 2^x, log2(x), 1/x and the sine of x turns, in six cycles.
//
// Each function reduces its argument to 24 bits of a unit interval, and interpolates in a table of
// 256 segments whose values have 22 bits after the point. Suffixes count this unit's own stages.
module switchsum_nonlinear (
    input  wire        clock,
    input  wire [31:0] x_0,
    input  wire        enable_0,     // If low, x passes through.
    input  wire [ 1:0] kind_0,
    input  wire [ 4:0] alignment_0,  // 2^x and sine: the shift that gives x 24 bits after the point.
    input  wire [ 9:0] exponent_0,   // Signed. Stands for the formats of x and of the result.
    output reg  [31:0] y_6
);
  localparam [31:0] INVALID = 32'h8000_0000;
  localparam [1:0] EXP2 = 2'd0, LOG2 = 2'd1, RECIPROCAL = 2'd2, SINE = 2'd3;

  // A stage moves only when it has an argument, which saves power on a chip and time in a simulator.
  reg enable_1, enable_2, enable_3, enable_4, enable_5;
  always @(posedge clock)
    {enable_1, enable_2, enable_3, enable_4, enable_5} <= {enable_0, enable_1, enable_2, enable_3, enable_4};

  wire [31:0] x_1, x_5;
  switchsum_delay #(32, 1) to_1 (clock, x_0, x_1);
  switchsum_delay #(32, 4) past (clock, x_1, x_5);

  // Count the leading zeros by a binary search, which gives 31 for a word of 0.
  wire [31:0] magnitude_0 = x_0[31] ? -x_0 : x_0;
  wire skip_16 = magnitude_0[31:16] == 0;
  wire [15:1] top_16 = skip_16 ? magnitude_0[15:1] : magnitude_0[31:17];
  wire skip_8 = top_16[15:8] == 0;
  wire [7:1] top_8 = skip_8 ? top_16[7:1] : top_16[15:9];
  wire skip_4 = top_8[7:4] == 0;
  wire [3:1] top_4 = skip_4 ? top_8[3:1] : top_8[7:5];
  wire skip_2 = top_4[3:2] == 0;
  wire skip_1 = !(skip_2 ? top_4[1] : top_4[3]);

  reg [31:0] magnitude_1;
  reg [9:0] exponent_1;
  reg [4:0] zeros_1, alignment_1;
  reg [1:0] kind_1;
  always @(posedge clock)
    if (enable_0) begin
      magnitude_1 <= magnitude_0;
      zeros_1     <= {skip_16, skip_8, skip_4, skip_2, skip_1};
      {kind_1, alignment_1, exponent_1} <= {kind_0, alignment_0, exponent_0};
    end

  // Reduce the range. `scale` is the whole part of a logarithm, or else the result's right shift.
  wire normalise_1 = kind_1 == LOG2 || kind_1 == RECIPROCAL;
  wire [31:0] moved_1 = (normalise_1 ? magnitude_1 : x_1) << (normalise_1 ? zeros_1 : alignment_1);
  wire huge_1 = kind_1 == EXP2 && x_1 != 0 && zeros_1 <= alignment_1;
  // The table has a quarter turn of the sine. The other quarters mirror it.
  wire [23:0] quarter_1 = {moved_1[21:0], 2'd0} ^ {24{moved_1[22]}};
  reg [23:0] fraction_2;
  reg [9:0] scale_2;
  reg [1:0] kind_2;
  reg invalid_2, vanishes_2, negative_2;
  always @(posedge clock)
    if (enable_1) begin
      fraction_2 <= normalise_1 ? moved_1[30:7] : kind_1 == SINE ? quarter_1 : moved_1[23:0];
      scale_2 <= normalise_1 ? exponent_1 + {5'd0, ~zeros_1}
                             : exponent_1 - {{2{moved_1[31]}}, moved_1[31:24]};
      invalid_2 <= x_1 == INVALID || (normalise_1 && x_1 == 0) || (x_1[31] ? kind_1 == LOG2 : huge_1);
      vanishes_2 <= huge_1;
      negative_2 <= kind_1 == SINE ? moved_1[23] : kind_1 == RECIPROCAL && x_1[31];
      kind_2 <= kind_1;
    end

  wire signed [23:0] base_3;
  wire signed [17:0] slope_3;
  switchsum_table rom (clock, {kind_2, fraction_2[23:16]}, {base_3, slope_3});

  reg [15:0] offset_3;
  reg [14:0] carried_3;
  always @(posedge clock)
    if (enable_2) begin
      offset_3  <= fraction_2[15:0];
      carried_3 <= {kind_2, scale_2, invalid_2, vanishes_2, negative_2};
    end

  reg signed [33:0] rise_4;
  reg [23:0] base_4;
  reg [9:0] scale_4;
  reg [1:0] kind_4;
  reg invalid_4, vanishes_4, negative_4;
  always @(posedge clock)
    if (enable_3) begin
      rise_4 <= slope_3 * $signed({1'b0, offset_3});
      base_4 <= base_3;
      {kind_4, scale_4, invalid_4, vanishes_4, negative_4} <= carried_3;
    end

  wire [23:0] value_4 = base_4 + {{6{rise_4[33]}}, rise_4[33:16]};
  wire scaled_4 = kind_4 == EXP2 || kind_4 == RECIPROCAL;
  reg [31:0] value_5;
  reg invalid_5, negative_5;
  always @(posedge clock)
    if (enable_4) begin
      case (kind_4)
        LOG2: value_5 <= {scale_4, value_4[21:0]};
        SINE: value_5 <= {8'd0, value_4};
        default: value_5 <= vanishes_4 || scale_4[9:5] != 0 ? 32'd0 : {value_4, 8'd0} >> scale_4[4:0];
      endcase
      invalid_5  <= invalid_4 || (scaled_4 && scale_4[9] && !vanishes_4);
      negative_5 <= negative_4;
    end

  always @(posedge clock)
    if (!enable_5) y_6 <= x_5;
    else if (invalid_5) y_6 <= INVALID;
    else y_6 <= negative_5 ? -value_5 : value_5;

  wire unused_low_bits = &rise_4[15:0];
endmodule

`default_nettype wire
