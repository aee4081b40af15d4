`default_nettype none

// Takes one batch through its phases: load the model and clear the sums; run the prologue; run a
// pass for each buffer of rows; run the epilogue; store the results.
module switchsum_controller #(
    parameter THREADS      = 1,
    parameter ARRAYS       = 1,
    parameter LANES        = 2,
    parameter ADDRESS_BITS = 2,
    parameter PC_BITS      = 1
) (
    input wire clock,
    input wire reset,

    input  wire               start,
    input  wire [       31:0] clear_lines,
    input  wire [PC_BITS-1:0] pass_entry,
    input  wire [PC_BITS-1:0] epilogue_entry,
    output wire               busy,
    output wire               finished,

    input  wire               model_loaded,
    input  wire               rows_loaded,
    input  wire [THREADS-1:0] buffer_rows,
    output wire               release_buffer,

    output wire                    clear,
    output wire [ADDRESS_BITS-1:0] clear_address,

    output reg                run,
    output reg  [PC_BITS-1:0] entry,
    output reg  [THREADS-1:0] with_rows,
    input  wire               run_done,

    output wire store,
    input  wire stored
);
  localparam [2:0] IDLE = 0, LOAD = 1, PROLOGUE = 2, WAIT = 3, PASS = 4, EPILOGUE = 5, STORE = 6;
  // What does not depend on a row is computed by the first thread of each array.
  localparam [THREADS/ARRAYS-1:0] THREAD_0 = 1;
  localparam [THREADS-1:0] FIRST = {ARRAYS{THREAD_0}};

  reg [2:0] state;
  reg [ADDRESS_BITS-1:0] cleared;

  assign busy = state != IDLE;
  assign clear = state == LOAD && cleared != clear_lines[ADDRESS_BITS-1:0];
  assign clear_address = cleared << $clog2(LANES);
  assign release_buffer = state == PASS && run_done;
  assign store = state == EPILOGUE && run_done;
  assign finished = state == STORE && stored;

  always @(posedge clock) begin
    run <= 1'b0;
    if (start) cleared <= 0;
    else if (clear) cleared <= cleared + 1'b1;

    case (state)
      IDLE: if (start) state <= LOAD;
      LOAD:
      if (model_loaded && !clear) {state, run, entry, with_rows} <= {PROLOGUE, 1'b1, {PC_BITS{1'b0}}, FIRST};
      PROLOGUE, PASS: if (run_done) state <= WAIT;
      WAIT:
      if (buffer_rows != 0) {state, run, entry, with_rows} <= {PASS, 1'b1, pass_entry, buffer_rows};
      else if (rows_loaded) {state, run, entry, with_rows} <= {EPILOGUE, 1'b1, epilogue_entry, FIRST};
      EPILOGUE: if (run_done) state <= STORE;
      default: if (stored) state <= IDLE;
    endcase

    if (reset) {state, run} <= {IDLE, 1'b0};
  end

  wire unused_high_bits = &clear_lines;
endmodule

`default_nettype wire
