`default_nettype none

// Loads program.hex, runs the batch in memory.hex, and compares each result with expected.hex, which
// the fixed-point reference computed. Then it does so again with a memory that stalls at random.
// It ends with PASS, or fails through $fatal. Run it from the folder that holds rtl/:
//
//   $ verilator --binary --top-module switchsum_testbench testbench/*.v rtl/*.v
//   $ obj_dir/Vswitchsum_testbench
module switchsum_testbench;
  parameter COLUMNS = 2;
  parameter MEMORY_LATENCY = 1;
  parameter PROGRAM_WRITES = 1;
  parameter BATCH_WRITES = 1;
  parameter INPUT_WORDS = 1;
  parameter RESULT_WORDS = 1;
  parameter PLANNED_CYCLES = 1;

  localparam [7:0] ID = 8'h00, STATUS = 8'h08, CYCLES_LOW = 8'h0c;
  localparam [31:0] IDENTITY = 32'h5353_0001, DONE = 32'd2;

  reg clock = 0, resetn = 0, stalls = 0;
  initial forever #1 clock = !clock;

  reg control_write = 0, control_read = 0;
  reg [7:0] control_address;
  reg [31:0] control_word;
  wire control_written, control_answered, irq;
  wire [1:0] control_response;
  wire [31:0] control_answer;

  reg arready = 0, rvalid = 0, rlast = 0, awready = 0, wready = 0, bvalid = 0;
  reg [32*COLUMNS-1:0] rdata;
  wire arvalid, rready, awvalid, wvalid, wlast, bready;
  wire [31:0] araddr, awaddr;
  wire [7:0] arlen, awlen;
  wire [32*COLUMNS-1:0] wdata;

  switchsum_accelerator accelerator (
      .aclk(clock), .aresetn(resetn), .irq(irq),
      .s_axi_awvalid(control_write), .s_axi_awready(), .s_axi_awaddr(control_address),
      .s_axi_wvalid(control_write), .s_axi_wready(), .s_axi_wdata(control_word), .s_axi_wstrb(4'hf),
      .s_axi_bvalid(control_written), .s_axi_bready(1'b1), .s_axi_bresp(control_response),
      .s_axi_arvalid(control_read), .s_axi_arready(), .s_axi_araddr(control_address),
      .s_axi_rvalid(control_answered), .s_axi_rready(1'b1), .s_axi_rdata(control_answer), .s_axi_rresp(),
      .m_axi_arvalid(arvalid), .m_axi_arready(arready), .m_axi_araddr(araddr), .m_axi_arlen(arlen),
      .m_axi_arsize(), .m_axi_arburst(),
      .m_axi_rvalid(rvalid), .m_axi_rready(rready), .m_axi_rdata(rdata), .m_axi_rresp(2'b00),
      .m_axi_rlast(rlast),
      .m_axi_awvalid(awvalid), .m_axi_awready(awready), .m_axi_awaddr(awaddr), .m_axi_awlen(awlen),
      .m_axi_awsize(), .m_axi_awburst(),
      .m_axi_wvalid(wvalid), .m_axi_wready(wready), .m_axi_wdata(wdata), .m_axi_wstrb(),
      .m_axi_wlast(wlast),
      .m_axi_bvalid(bvalid), .m_axi_bready(bready), .m_axi_bresp(2'b00)
  );

  // The memory. It queues up to eight bursts each way; a queue's counters only ever rise.
  reg [31:0] memory[0:INPUT_WORDS+RESULT_WORDS-1];
  integer read_word[0:7], read_beats[0:7], read_due[0:7], write_word[0:7], answer_due[0:7];
  integer reads = 0, reads_done = 0, writes = 0, writes_done = 0, answers_done = 0, now = 0, column;

  function goes(input stalling);
    goes = !stalling || $random % 3 != 0;
  endfunction

  always @(posedge clock)
    if (resetn) begin
      if (arvalid && arready) begin
        read_word[reads%8] = araddr / 4;
        read_beats[reads%8] = {24'd0, arlen} + 1;
        read_due[reads%8] = now + MEMORY_LATENCY;
        reads = reads + 1;
      end
      if (rvalid && rready) begin
        read_word[reads_done%8]  = read_word[reads_done%8] + COLUMNS;
        read_beats[reads_done%8] = read_beats[reads_done%8] - 1;
        if (rlast) reads_done = reads_done + 1;
      end
      if (awvalid && awready) begin
        write_word[writes%8] = awaddr / 4;
        writes = writes + 1;
      end
      if (wvalid && wready) begin
        for (column = 0; column < COLUMNS; column = column + 1)
          memory[write_word[writes_done%8]+column] = wdata[32*column+:32];
        write_word[writes_done%8] = write_word[writes_done%8] + COLUMNS;
        answer_due[writes_done%8] = now + MEMORY_LATENCY;
        if (wlast) writes_done = writes_done + 1;
      end
      if (bvalid && bready) answers_done = answers_done + 1;

      now = now + 1;
      arready <= reads - reads_done < 8 && goes(stalls);
      awready <= writes - answers_done < 8 && goes(stalls);
      wready  <= writes > writes_done && goes(stalls);
      if (!bvalid || bready)
        bvalid <= writes_done > answers_done && answer_due[answers_done%8] <= now && goes(stalls);
      if (!rvalid || rready) begin
        rvalid <= reads > reads_done && read_due[reads_done%8] <= now && goes(stalls);
        rlast  <= read_beats[reads_done%8] == 1;
        for (column = 0; column < COLUMNS; column = column + 1)
          rdata[32*column+:32] <= memory[read_word[reads_done%8]+column];
      end
    end

  // The host. It acts between clock edges, and an answer's arrival ends its request.
  task write_register(input [39:0] address_and_word);
    begin
      {control_address, control_word, control_write} = {address_and_word, 1'b1};
      while (!control_written) @(negedge clock);
      if (control_response != 0) $fatal(1, "FAIL: the write to register %h was refused", control_address);
      control_write = 0;
      @(negedge clock);
    end
  endtask

  task expect_register(input [7:0] address, input [31:0] word);
    begin
      {control_address, control_read} = {address, 1'b1};
      while (!control_answered) @(negedge clock);
      if (control_answer !== word)
        $fatal(1, "FAIL: register %h holds %0d, not %0d", address, control_answer, word);
      control_read = 0;
      @(negedge clock);
    end
  endtask

  reg [39:0] program_writes[0:PROGRAM_WRITES-1];
  reg [39:0] batch_writes[0:BATCH_WRITES-1];
  reg [31:0] expected[0:RESULT_WORDS-1];
  integer n, started;

  task run_batch;
    begin
      for (n = 0; n < RESULT_WORDS; n = n + 1) memory[INPUT_WORDS+n] = ~expected[n];
      for (n = 0; n < BATCH_WRITES; n = n + 1) write_register(batch_writes[n]);
      started = now;
      while (!irq) begin
        if ((now - started) / 4 > PLANNED_CYCLES) $fatal(1, "FAIL: the batch did not finish");
        @(negedge clock);
      end
      for (n = 0; n < RESULT_WORDS; n = n + 1)
        if (memory[INPUT_WORDS+n] !== expected[n])
          $fatal(1, "FAIL: result word %0d is %h, not %h", n, memory[INPUT_WORDS+n], expected[n]);
      expect_register(STATUS, DONE);
    end
  endtask

  initial begin
    $readmemh("program.hex", program_writes);
    $readmemh("testbench/batch.hex", batch_writes);
    $readmemh("testbench/memory.hex", memory, 0, INPUT_WORDS - 1);
    $readmemh("testbench/expected.hex", expected);
    repeat (64) @(negedge clock);
    resetn = 1;
    expect_register(ID, IDENTITY);
    for (n = 0; n < PROGRAM_WRITES; n = n + 1) write_register(program_writes[n]);
    run_batch;
    expect_register(CYCLES_LOW, PLANNED_CYCLES);
    stalls = 1;
    run_batch;
    $display("PASS: %0d words are right, with and without stalls; %0d cycles, as planned",
             RESULT_WORDS, PLANNED_CYCLES);
    $finish;
  end

  wire unused_length = &awlen;
endmodule

`default_nettype wire
