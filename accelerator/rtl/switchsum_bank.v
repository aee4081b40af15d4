`default_nettype none

// A memory that reads and writes LANES neighbouring words, starting at any address.
//
// Word w is in lane w % LANES, and ports are in the order of the lanes; the caller rotates. With
// FORWARD, a read sees the write of the same cycle.
module switchsum_bank #(
    parameter LANES        = 2,
    parameter ADDRESS_BITS = 2,
    parameter LINES        = 2,
    parameter STYLE        = "block",
    parameter FORWARD      = 0
) (
    input  wire                    clock,
    input  wire [       LANES-1:0] write_lanes,
    input  wire [ADDRESS_BITS-1:0] write_address,
    input  wire [    32*LANES-1:0] write_words,
    input  wire [ADDRESS_BITS-1:0] read_address,
    output wire [    32*LANES-1:0] read_words
);
  localparam LANE_BITS = $clog2(LANES);
  localparam LINE_BITS = ADDRESS_BITS - LANE_BITS;

  // The lanes before the first word's hold their words one line further on.
  wire [LANES-1:0] write_wraps = ~({LANES{1'b1}} << write_address[LANE_BITS-1:0]);
  wire [LANES-1:0] read_wraps = ~({LANES{1'b1}} << read_address[LANE_BITS-1:0]);
  wire [LINE_BITS-1:0] write_first = write_address[ADDRESS_BITS-1:LANE_BITS];
  wire [LINE_BITS-1:0] read_first = read_address[ADDRESS_BITS-1:LANE_BITS];
  wire [LINE_BITS-1:0] write_next = write_first + 1'b1;
  wire [LINE_BITS-1:0] read_next = read_first + 1'b1;

  genvar n;
  generate
    for (n = 0; n < LANES; n = n + 1) begin : lane
      wire [LINE_BITS-1:0] write_line = write_wraps[n] ? write_next : write_first;
      wire [LINE_BITS-1:0] read_line = read_wraps[n] ? read_next : read_first;
      wire [31:0] stored;

      switchsum_ram #(32, LINES, LINE_BITS, STYLE) ram (
          .clock        (clock),
          .write        (write_lanes[n]),
          .write_address(write_line),
          .write_word   (write_words[32*n+:32]),
          .read         (1'b1),
          .read_address (read_line),
          .read_word    (stored)
      );

      if (FORWARD != 0) begin : forwarded
        reg [31:0] written;
        reg collided;
        always @(posedge clock) begin
          written  <= write_words[32*n+:32];
          collided <= write_lanes[n] && write_line == read_line;
        end
        assign read_words[32*n+:32] = collided ? written : stored;
      end else begin : plain
        assign read_words[32*n+:32] = stored;
      end
    end
  endgenerate
endmodule

`default_nettype wire
