`default_nettype none

// Drives an AXI address channel. Bursts end at multiples of 16 beats, so that none crosses a 4 KiB
// boundary and an AXI3 port can take them too.
module switchsum_bursts #(
    parameter COLUMNS = 2
) (
    input wire clock,
    input wire reset,

    input wire        start,
    input wire [31:0] start_address,
    input wire [31:0] beats,

    output wire        valid,
    input  wire        ready,
    output reg  [31:0] address,
    output wire [ 7:0] length    // One less than the beats, as AXI counts.
);
  localparam BYTE_BITS = $clog2(4 * COLUMNS);

  reg  [31:0] left;
  wire [ 4:0] room = 5'd16 - {1'b0, address[BYTE_BITS+:4]};
  wire [ 4:0] taken = left[31:5] == 0 && left[4:0] < room ? left[4:0] : room;

  assign valid  = left != 0;
  assign length = {3'd0, taken - 5'd1};

  always @(posedge clock)
    if (reset) begin
      left <= 0;
    end else if (start) begin
      left    <= beats;
      address <= start_address;
    end else if (valid && ready) begin
      left    <= left - {27'd0, taken};
      address <= address + ({27'd0, taken} << BYTE_BITS);
    end
endmodule

`default_nettype wire
