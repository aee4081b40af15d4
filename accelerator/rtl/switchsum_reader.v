`default_nettype none

// Streams the model and then the rows from memory. Rows are dealt to the threads in turn, into one
// of two buffers while the threads work on the other. With both full, the bus is held off.
module switchsum_reader #(
    parameter THREADS      = 1,
    parameter COLUMNS      = 2,
    parameter ADDRESS_BITS = 2
) (
    input wire clock,
    input wire reset,

    input wire        start,
    input wire [31:0] model_address,
    input wire [31:0] model_beats,
    input wire [31:0] data_address,
    input wire [31:0] data_beats,
    input wire [31:0] row_beats,

    output wire               model_loaded,
    output wire               rows_loaded,
    output reg                buffer,        // The buffer that the threads use next,
    output wire [THREADS-1:0] with_rows,     // and the threads that have a row in it, once it is full.
    input  wire               release_buffer,
    output wire               error,

    output reg                    load_model,
    output reg [     THREADS-1:0] load_threads,
    output reg                    load_buffer,
    output reg [ADDRESS_BITS-1:0] load_address,
    output reg [  32*COLUMNS-1:0] load_words,

    output wire                  arvalid,
    input  wire                  arready,
    output wire [          31:0] araddr,
    output wire [           7:0] arlen,
    input  wire                  rvalid,
    output wire                  rready,
    input  wire [32*COLUMNS-1:0] rdata,
    input  wire [           1:0] rresp
);
  localparam [THREADS-1:0] THREAD_0 = 1;

  reg  rows_to_request;
  wire request_rows = rows_to_request && !arvalid;
  always @(posedge clock) rows_to_request <= !reset && (start || (rows_to_request && arvalid));

  switchsum_bursts #(COLUMNS) requests (
      .clock        (clock),
      .reset        (reset),
      .start        (start || request_rows),
      .start_address(start ? model_address : data_address),
      .beats        (start ? model_beats : data_beats),
      .valid        (arvalid),
      .ready        (arready),
      .address      (araddr),
      .length       (arlen)
  );

  reg [31:0] model_left, data_left;
  reg [ADDRESS_BITS-1:0] beat;  // Within the model, or the row.
  reg [THREADS-1:0] thread, rows_0, rows_1;
  reg filling;

  assign model_loaded = model_left == 0;
  assign rows_loaded = data_left == 0;
  assign with_rows = buffer ? rows_1 : rows_0;
  assign rready = !model_loaded || (!rows_loaded && (filling ? rows_1 : rows_0) == 0);

  wire taken = rvalid && rready;
  wire [ADDRESS_BITS-1:0] next_beat = beat + 1'b1;
  wire ends_row = next_beat == row_beats[ADDRESS_BITS-1:0];
  wire ends_buffer = data_left == 1 || (ends_row && thread[THREADS-1]);
  wire [THREADS-1:0] so_far = thread | (thread - 1'b1);
  assign error = taken && rresp[1];

  always @(posedge clock) begin
    load_model   <= taken && !model_loaded;
    load_threads <= taken && model_loaded ? thread : 0;
    load_buffer  <= filling;
    load_address <= beat << $clog2(COLUMNS);
    load_words   <= rdata;

    if (release_buffer) begin
      buffer <= !buffer;
      if (buffer) rows_1 <= 0;
      else rows_0 <= 0;
    end

    if (reset || start) begin
      model_left <= reset ? 0 : model_beats;
      data_left <= reset ? 0 : data_beats;
      thread <= THREAD_0;
      {beat, rows_0, rows_1, filling, buffer} <= 0;
    end else if (taken && !model_loaded) begin
      model_left <= model_left - 1;
      beat <= model_left == 1 ? 0 : next_beat;
    end else if (taken) begin
      data_left <= data_left - 1;
      beat <= ends_row ? 0 : next_beat;
      if (ends_row) thread <= ends_buffer ? THREAD_0 : thread << 1;
      if (ends_buffer) begin
        filling <= !filling;
        if (filling) rows_1 <= so_far;
        else rows_0 <= so_far;
      end
    end
  end

  wire unused_bits = &{rresp[0], row_beats};
endmodule

`default_nettype wire
