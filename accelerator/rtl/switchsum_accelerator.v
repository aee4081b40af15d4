`default_nettype none

// The accelerator: it reads a model and a batch of rows from memory, and writes back the gradients.
//
// The parameters size it, and a program, loaded through the registers, says what it computes. It has
// one clock, a synchronous reset, an AXI4-Lite port for control and an AXI4 port for data.
module switchsum_accelerator #(
    // Threads, each of which works on its own row of data.
    parameter THREADS = 2,
    // Arrays that share out the threads evenly, each with its own model and sums. From 1 to 16.
    parameter ARRAYS = 1,
    // Rows of processing elements in a thread. A power of two.
    parameter ROWS = 2,
    // Processing elements in a row, and 32-bit words on the data bus. A power of two, from 2 to 32.
    parameter COLUMNS = 2,
    // Whether each thread has a nonlinear unit.
    parameter NONLINEAR = 1,
    // Loops that an instruction can nest.
    parameter LOOPS = 3,
    // Bits in the address of a word, in any of the memories below.
    parameter ADDRESS_BITS = 12,
    parameter INSTRUCTIONS = 128,
    // The depth of each memory. A line has a word for each processing element of a thread.
    parameter DATA_LINES = 32,
    parameter SCRATCH_LINES = 128,
    parameter MODEL_LINES = 512,
    parameter SUM_LINES = 512,
    // The kind of RAM for each memory.
    parameter PROGRAM_STYLE = "block",
    parameter DATA_STYLE = "block",
    parameter SCRATCH_STYLE = "block",
    parameter SHARED_STYLE = "block"
) (
    input  wire aclk,
    input  wire aresetn,
    output wire irq,

    input  wire        s_axi_awvalid,
    output wire        s_axi_awready,
    input  wire [ 7:0] s_axi_awaddr,
    input  wire        s_axi_wvalid,
    output wire        s_axi_wready,
    input  wire [31:0] s_axi_wdata,
    input  wire [ 3:0] s_axi_wstrb,
    output wire        s_axi_bvalid,
    input  wire        s_axi_bready,
    output wire [ 1:0] s_axi_bresp,
    input  wire        s_axi_arvalid,
    output wire        s_axi_arready,
    input  wire [ 7:0] s_axi_araddr,
    output wire        s_axi_rvalid,
    input  wire        s_axi_rready,
    output wire [31:0] s_axi_rdata,
    output wire [ 1:0] s_axi_rresp,

    output wire                  m_axi_arvalid,
    input  wire                  m_axi_arready,
    output wire [          31:0] m_axi_araddr,
    output wire [           7:0] m_axi_arlen,
    output wire [           2:0] m_axi_arsize,
    output wire [           1:0] m_axi_arburst,
    input  wire                  m_axi_rvalid,
    output wire                  m_axi_rready,
    input  wire [32*COLUMNS-1:0] m_axi_rdata,
    input  wire [           1:0] m_axi_rresp,
    input  wire                  m_axi_rlast,
    output wire                  m_axi_awvalid,
    input  wire                  m_axi_awready,
    output wire [          31:0] m_axi_awaddr,
    output wire [           7:0] m_axi_awlen,
    output wire [           2:0] m_axi_awsize,
    output wire [           1:0] m_axi_awburst,
    output wire                  m_axi_wvalid,
    input  wire                  m_axi_wready,
    output wire [32*COLUMNS-1:0] m_axi_wdata,
    output wire [ 4*COLUMNS-1:0] m_axi_wstrb,
    output wire                  m_axi_wlast,
    input  wire                  m_axi_bvalid,
    output wire                  m_axi_bready,
    input  wire [           1:0] m_axi_bresp
);
  localparam LANES = ROWS * COLUMNS;
  localparam SHARE = THREADS / ARRAYS;
  localparam PC_BITS = $clog2(INSTRUCTIONS);
  localparam BYTE_BITS = $clog2(4 * COLUMNS);
  localparam [1:0] INCR = 2'b01;

  wire clock = aclk;
  wire reset = !aresetn;

  assign m_axi_arsize  = BYTE_BITS[2:0];
  assign m_axi_awsize  = BYTE_BITS[2:0];
  assign m_axi_arburst = INCR;
  assign m_axi_awburst = INCR;
  assign m_axi_wstrb   = {4 * COLUMNS{1'b1}};

  wire start, busy, finished, overflow, read_error, write_error, program_shift, program_store;
  wire [31:0] model_address, data_address, result_address, data_beats, model_beats, row_beats;
  wire [31:0] result_beats, clear_lines, pass_entry, epilogue_entry;

  switchsum_registers registers (
      .clock         (clock),
      .reset         (reset),
      .awvalid       (s_axi_awvalid),
      .awready       (s_axi_awready),
      .awaddr        (s_axi_awaddr),
      .wvalid        (s_axi_wvalid),
      .wready        (s_axi_wready),
      .wdata         (s_axi_wdata),
      .wstrb         (s_axi_wstrb),
      .bvalid        (s_axi_bvalid),
      .bready        (s_axi_bready),
      .bresp         (s_axi_bresp),
      .arvalid       (s_axi_arvalid),
      .arready       (s_axi_arready),
      .araddr        (s_axi_araddr),
      .rvalid        (s_axi_rvalid),
      .rready        (s_axi_rready),
      .rdata         (s_axi_rdata),
      .rresp         (s_axi_rresp),
      .start         (start),
      .program_shift (program_shift),
      .program_store (program_store),
      .model_address (model_address),
      .data_address  (data_address),
      .result_address(result_address),
      .data_beats    (data_beats),
      .model_beats   (model_beats),
      .row_beats     (row_beats),
      .result_beats  (result_beats),
      .clear_lines   (clear_lines),
      .pass_entry    (pass_entry),
      .epilogue_entry(epilogue_entry),
      .busy          (busy),
      .finished      (finished),
      .saw_overflow  (overflow),
      .saw_bus_error (read_error || write_error),
      .done          (irq)
  );

  wire model_loaded, rows_loaded, buffer, release_buffer, clear, run, run_done, store, stored;
  wire load_model, load_buffer, unload;
  wire [THREADS-1:0] buffer_rows, with_rows, load_threads;
  wire [ADDRESS_BITS-1:0] clear_address, load_address, unload_address;
  wire [32*COLUMNS-1:0] load_words, unload_words;
  wire [PC_BITS-1:0] entry;

  switchsum_controller #(THREADS, ARRAYS, LANES, ADDRESS_BITS, PC_BITS) controller (
      .clock         (clock),
      .reset         (reset),
      .start         (start),
      .clear_lines   (clear_lines),
      .pass_entry    (pass_entry[PC_BITS-1:0]),
      .epilogue_entry(epilogue_entry[PC_BITS-1:0]),
      .busy          (busy),
      .finished      (finished),
      .model_loaded  (model_loaded),
      .rows_loaded   (rows_loaded),
      .buffer_rows   (buffer_rows),
      .release_buffer(release_buffer),
      .clear         (clear),
      .clear_address (clear_address),
      .run           (run),
      .entry         (entry),
      .with_rows     (with_rows),
      .run_done      (run_done),
      .store         (store),
      .stored        (stored)
  );

  switchsum_reader #(THREADS, COLUMNS, ADDRESS_BITS) reader (
      .clock         (clock),
      .reset         (reset),
      .start         (start),
      .model_address (model_address),
      .model_beats   (model_beats),
      .data_address  (data_address),
      .data_beats    (data_beats),
      .row_beats     (row_beats),
      .model_loaded  (model_loaded),
      .rows_loaded   (rows_loaded),
      .buffer        (buffer),
      .with_rows     (buffer_rows),
      .release_buffer(release_buffer),
      .error         (read_error),
      .load_model    (load_model),
      .load_threads  (load_threads),
      .load_buffer   (load_buffer),
      .load_address  (load_address),
      .load_words    (load_words),
      .arvalid       (m_axi_arvalid),
      .arready       (m_axi_arready),
      .araddr        (m_axi_araddr),
      .arlen         (m_axi_arlen),
      .rvalid        (m_axi_rvalid),
      .rready        (m_axi_rready),
      .rdata         (m_axi_rdata),
      .rresp         (m_axi_rresp)
  );

  // The arrays run the same program in step, each on its own rows. Their sums are added on the way out.
  wire [ARRAYS-1:0] arrays_done;
  assign run_done = &arrays_done;

  genvar a, n;
  generate
    for (a = 0; a < ARRAYS; a = a + 1) begin : arrays
      wire [32*COLUMNS-1:0] sums;
      switchsum_array #(
          .THREADS      (SHARE),
          .LANES        (LANES),
          .COLUMNS      (COLUMNS),
          .NONLINEAR    (NONLINEAR),
          .LOOPS        (LOOPS),
          .ADDRESS_BITS (ADDRESS_BITS),
          .INSTRUCTIONS (INSTRUCTIONS),
          .DATA_LINES   (DATA_LINES),
          .SCRATCH_LINES(SCRATCH_LINES),
          .MODEL_LINES  (MODEL_LINES),
          .SUM_LINES    (SUM_LINES),
          .PROGRAM_STYLE(PROGRAM_STYLE),
          .DATA_STYLE   (DATA_STYLE),
          .SCRATCH_STYLE(SCRATCH_STYLE),
          .SHARED_STYLE (SHARED_STYLE)
      ) array (
          .clock         (clock),
          .reset         (reset),
          .program_shift (program_shift),
          .program_store (program_store),
          .program_word  (s_axi_wdata),
          .start         (run),
          .entry         (entry),
          .with_rows     (with_rows[SHARE*a+:SHARE]),
          .buffer        (buffer),
          .done          (arrays_done[a]),
          .load_model    (load_model),
          .load_threads  (load_threads[SHARE*a+:SHARE]),
          .load_buffer   (load_buffer),
          .load_address  (load_address),
          .load_words    (load_words),
          .clear         (clear),
          .clear_address (clear_address),
          .unload        (unload),
          .unload_address(unload_address),
          .unload_words  (sums)
      );
    end

    for (n = 0; n < COLUMNS; n = n + 1) begin : column
      wire [32*ARRAYS-1:0] sums;
      for (a = 0; a < ARRAYS; a = a + 1) begin : gathered
        assign sums[32*a+:32] = arrays[a].sums[32*n+:32];
      end
      switchsum_tree #(ARRAYS) tree (clock, 1'b1, sums, unload_words[32*n+:32]);
    end
  endgenerate

  switchsum_writer #(COLUMNS, ADDRESS_BITS, 2 + $clog2(ARRAYS)) writer (
      .clock         (clock),
      .reset         (reset),
      .start         (store),
      .address       (result_address),
      .beats         (result_beats),
      .idle          (stored),
      .overflow      (overflow),
      .error         (write_error),
      .unload        (unload),
      .unload_address(unload_address),
      .unload_words  (unload_words),
      .awvalid       (m_axi_awvalid),
      .awready       (m_axi_awready),
      .awaddr        (m_axi_awaddr),
      .awlen         (m_axi_awlen),
      .wvalid        (m_axi_wvalid),
      .wready        (m_axi_wready),
      .wdata         (m_axi_wdata),
      .wlast         (m_axi_wlast),
      .bvalid        (m_axi_bvalid),
      .bready        (m_axi_bready),
      .bresp         (m_axi_bresp)
  );

  // The reader counts beats, so it needs no mark at the end of a burst.
  wire unused_bits = &{m_axi_rlast, pass_entry, epilogue_entry};
endmodule

`default_nettype wire
