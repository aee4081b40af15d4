`default_nettype none

// A processing element's arithmetic: total += round(a * b / 2^shift), one term in each cycle.
// A port's suffix is the pipeline stage in which it is read; see switchsum_array.
module switchsum_alu (
    input  wire        clock,
    input  wire        working,
    input  wire [31:0] a_3,
    input  wire [31:0] b_3,
    input  wire [ 2:0] test_4,       // Adds 1 if b is {above, at, below} zero.
    input  wire        gate_4,       // A zero b hides an invalid a, as the unused side of an `if`.
    input  wire        enable_5,     // If low, the term is zero.
    input  wire [ 5:0] shift_5,
    input  wire [31:0] high_bits_5,  // Which of the product's bits 62 to 31 the shift leaves too high.
    input  wire        subtract_5,
    input  wire        first_6,      // The term starts a new total.
    output reg  [31:0] total_7
);
  localparam [31:0] INVALID = 32'h8000_0000;

  reg signed [31:0] a_4, b_4;
  always @(posedge clock)
    if (working) begin
      a_4 <= a_3;
      b_4 <= b_3;
    end

  wire zero_4 = b_4 == 0;
  reg signed [63:0] product_5;
  reg invalid_5, holds_5;
  always @(posedge clock)
    if (working) begin
      product_5 <= a_4 * b_4;
      invalid_5 <= a_4 == INVALID ? !(gate_4 && zero_4) : b_4 == INVALID;
      holds_5   <= zero_4 ? test_4[1] : b_4[31] ? test_4[0] : test_4[2];
    end

  // The shift keeps one bit below the point, which rounds by way of the adder's carry. It goes from
  // coarse to fine, so that each row of multiplexers is narrower than the last.
  wire sign_5 = product_5[63];
  wire [47:0] coarse_5 =
      shift_5[5] ? (shift_5[4] ? {{31{sign_5}}, product_5[63:47]} : {{15{sign_5}}, product_5[63:31]})
                 : (shift_5[4] ? product_5[62:15] : {product_5[46:0], 1'b0});
  wire [35:0] middle_5 = shift_5[3] ? (shift_5[2] ? coarse_5[47:12] : coarse_5[43:8])
                                    : (shift_5[2] ? coarse_5[39:4] : coarse_5[35:0]);
  wire [32:0] fine_5 = shift_5[1] ? (shift_5[0] ? middle_5[35:3] : middle_5[34:2])
                                  : (shift_5[0] ? middle_5[33:1] : middle_5[32:0]);
  wire too_large_5 = |((product_5[62:31] ^ {32{sign_5}}) & high_bits_5);

  // Subtracting after rounding makes the difference of equal numbers exactly zero.
  reg [31:0] term_6;
  reg carry_6, invalid_6;
  always @(posedge clock)
    if (working && enable_5) begin
      term_6    <= fine_5[32:1] ^ {32{subtract_5}};
      carry_6   <= (fine_5[0] || holds_5) != subtract_5;
      invalid_6 <= invalid_5 || too_large_5;
    end else begin
      {term_6, carry_6, invalid_6} <= 0;
    end

  wire [31:0] before_6 = first_6 ? 32'd0 : total_7;
  wire [31:0] sum_6 = term_6 + before_6 + {31'd0, carry_6};
  wire overflow_6 = term_6[31] == before_6[31] && sum_6[31] != term_6[31];
  always @(posedge clock)
    if (working && (invalid_6 || overflow_6 || (!first_6 && total_7 == INVALID))) total_7 <= INVALID;
    else if (working) total_7 <= sum_6;
endmodule

`default_nettype wire
