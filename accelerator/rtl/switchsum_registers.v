`default_nettype none

// The control registers, on an AXI4-Lite port. docs/circuit.md has the map.
//
// A write is refused with SLVERR, and changes nothing, if it is not of a whole word, if its address
// cannot be written, or if a batch is running.
module switchsum_registers (
    input wire clock,
    input wire reset,

    input  wire        awvalid,
    output wire        awready,
    input  wire [ 7:0] awaddr,
    input  wire        wvalid,
    output wire        wready,
    input  wire [31:0] wdata,
    input  wire [ 3:0] wstrb,
    output reg         bvalid,
    input  wire        bready,
    output reg  [ 1:0] bresp,
    input  wire        arvalid,
    output wire        arready,
    input  wire [ 7:0] araddr,
    output reg         rvalid,
    input  wire        rready,
    output reg  [31:0] rdata,
    output wire [ 1:0] rresp,

    output wire        start,
    output wire        program_shift,
    output wire        program_store,
    output reg  [31:0] model_address,
    output reg  [31:0] data_address,
    output reg  [31:0] result_address,
    output reg  [31:0] data_beats,
    output reg  [31:0] model_beats,
    output reg  [31:0] row_beats,
    output reg  [31:0] result_beats,
    output reg  [31:0] clear_lines,
    output reg  [31:0] pass_entry,
    output reg  [31:0] epilogue_entry,

    input  wire busy,
    input  wire finished,
    input  wire saw_overflow,
    input  wire saw_bus_error,
    output reg  done
);
  localparam [7:0] ID = 8'h00, CONTROL = 8'h04, STATUS = 8'h08, CYCLES_LOW = 8'h0c, CYCLES_HIGH = 8'h10;
  localparam [7:0] MODEL_ADDRESS = 8'h14, DATA_ADDRESS = 8'h18, RESULT_ADDRESS = 8'h1c;
  localparam [7:0] DATA_BEATS = 8'h20, MODEL_BEATS = 8'h24, ROW_BEATS = 8'h28, RESULT_BEATS = 8'h2c;
  localparam [7:0] CLEAR_LINES = 8'h30, PASS_ENTRY = 8'h34, EPILOGUE_ENTRY = 8'h38;
  localparam [7:0] PROGRAM_WORD = 8'h3c, PROGRAM_STORE = 8'h40;
  localparam [31:0] IDENTITY = 32'h5353_0001;  // "SS", and the version of this map and of the program.
  localparam [1:0] OKAY = 2'b00, SLVERR = 2'b10;

  // Ready comes from a register, so that no path leads from one of the port's inputs to its outputs.
  reg accepting;
  assign awready = accepting;
  assign wready = accepting;
  assign arready = !rvalid;
  assign rresp = OKAY;

  wire writable = awaddr == CONTROL || (awaddr >= MODEL_ADDRESS && awaddr <= PROGRAM_STORE);
  wire write = accepting && writable && awaddr[1:0] == 0 && &wstrb && !busy;
  assign start = write && awaddr == CONTROL && wdata[0];
  assign program_shift = write && awaddr == PROGRAM_WORD;
  assign program_store = write && awaddr == PROGRAM_STORE;

  always @(posedge clock) begin
    accepting <= !reset && awvalid && wvalid && !accepting && !bvalid;
    bvalid    <= !reset && (accepting || (bvalid && !bready));
    if (accepting) bresp <= write ? OKAY : SLVERR;
    if (write)
      case (awaddr)
        MODEL_ADDRESS:  model_address <= wdata;
        DATA_ADDRESS:   data_address <= wdata;
        RESULT_ADDRESS: result_address <= wdata;
        DATA_BEATS:     data_beats <= wdata;
        MODEL_BEATS:    model_beats <= wdata;
        ROW_BEATS:      row_beats <= wdata;
        RESULT_BEATS:   result_beats <= wdata;
        CLEAR_LINES:    clear_lines <= wdata;
        PASS_ENTRY:     pass_entry <= wdata;
        EPILOGUE_ENTRY: epilogue_entry <= wdata;
        default:        ;
      endcase
  end

  reg overflow, bus_error;
  reg [63:0] cycles;
  always @(posedge clock)
    if (reset || start) begin
      {done, overflow, bus_error, cycles} <= 0;
    end else begin
      if (finished) done <= 1'b1;
      else if (write && awaddr == CONTROL && wdata[1]) done <= 1'b0;
      if (saw_overflow) overflow <= 1'b1;
      if (saw_bus_error) bus_error <= 1'b1;
      if (busy) cycles <= cycles + 1;
    end

  always @(posedge clock) begin
    rvalid <= !reset && (rvalid ? !rready : arvalid);
    if (!rvalid)
      case (araddr)
        ID:          rdata <= IDENTITY;
        STATUS:      rdata <= {28'd0, bus_error, overflow, done, busy};
        CYCLES_LOW:  rdata <= cycles[31:0];
        CYCLES_HIGH: rdata <= cycles[63:32];
        default:     rdata <= 0;
      endcase
  end
endmodule

`default_nettype wire
