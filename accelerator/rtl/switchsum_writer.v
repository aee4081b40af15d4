`default_nettype none

// Streams the results to memory, and watches them for invalid numbers. A beat is read from the sums
// only when the queue has room for it, so the bus can stall at any time.
module switchsum_writer #(
    parameter COLUMNS      = 2,
    parameter ADDRESS_BITS = 2,
    // The cycles from an address to its words. The queue keeps the bus full for 2 to 6.
    parameter LATENCY      = 2
) (
    input wire clock,
    input wire reset,

    input  wire        start,
    input  wire [31:0] address,
    input  wire [31:0] beats,
    output wire        idle,
    output wire        overflow,
    output wire        error,

    output wire                    unload,
    output reg  [ADDRESS_BITS-1:0] unload_address,
    input  wire [  32*COLUMNS-1:0] unload_words,

    output wire                  awvalid,
    input  wire                  awready,
    output wire [          31:0] awaddr,
    output wire [           7:0] awlen,
    output wire                  wvalid,
    input  wire                  wready,
    output wire [32*COLUMNS-1:0] wdata,
    output wire                  wlast,
    input  wire                  bvalid,
    output wire                  bready,
    input  wire [           1:0] bresp
);
  localparam [31:0] INVALID = 32'h8000_0000;

  switchsum_bursts #(COLUMNS) requests (
      .clock        (clock),
      .reset        (reset),
      .start        (start),
      .start_address(address),
      .beats        (beats),
      .valid        (awvalid),
      .ready        (awready),
      .address      (awaddr),
      .length       (awlen)
  );

  // Places in the queue count to twice its length, which tells a full queue from an empty one.
  reg [32*COLUMNS-1:0] queue[0:7];
  reg [3:0] reserved, filled, sent;
  reg [LATENCY-1:0] arriving;
  reg [3:0] place_in_burst;
  reg [31:0] to_read, to_send, unanswered;

  assign unload = to_read != 0 && (reserved ^ sent) != 4'd8;
  assign wvalid = filled != sent;
  assign wdata  = queue[sent[2:0]];
  assign wlast  = &place_in_burst || to_send == 1;
  assign bready = 1'b1;
  assign error  = bvalid && bresp[1];
  assign idle   = to_send == 0 && !awvalid && unanswered == 0;

  wire [COLUMNS-1:0] invalid;
  genvar n;
  generate
    for (n = 0; n < COLUMNS; n = n + 1) begin : column
      assign invalid[n] = unload_words[32*n+:32] == INVALID;
    end
  endgenerate
  assign overflow = arriving[LATENCY-1] && |invalid;

  always @(posedge clock) if (arriving[LATENCY-1]) queue[filled[2:0]] <= unload_words;

  always @(posedge clock)
    if (reset || start) begin
      to_read <= reset ? 0 : beats;
      to_send <= reset ? 0 : beats;
      place_in_burst <= address[$clog2(4*COLUMNS)+:4];
      {reserved, filled, sent, arriving, unanswered, unload_address} <= 0;
    end else begin
      arriving   <= {arriving[LATENCY-2:0], unload};
      unanswered <= unanswered + {31'd0, awvalid && awready} - {31'd0, bvalid};
      if (unload) begin
        to_read        <= to_read - 1;
        reserved       <= reserved + 1'b1;
        unload_address <= unload_address + COLUMNS[ADDRESS_BITS-1:0];
      end
      if (arriving[LATENCY-1]) filled <= filled + 1'b1;
      if (wvalid && wready) begin
        to_send        <= to_send - 1;
        sent           <= sent + 1'b1;
        place_in_burst <= place_in_burst + 1'b1;
      end
    end

  wire unused_bit = bresp[0];
endmodule

`default_nettype wire
