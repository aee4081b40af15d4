-- Wireshark dissector for switchsum's packets (UDP) and control messages (TCP).
--
--   wireshark -X lua_script:switchsum.lua sum.pcap
--
-- or copy it into Wireshark's "Personal Lua Plugins" folder. For a switch on a port other than
-- 7786, use "Decode As", or: -d udp.port==PORT,switchsum -d tcp.port==PORT,switchsum_control

local PORT = 7786
local VERSION = 1
local COMPACT_VERSION = 2
local HEADER_BYTES = 20
local LANE_BYTES = 4
local LENGTH_BYTES = 4
local MAX_MESSAGE_BYTES = 16 * 1024 * 1024

local KINDS = { "add", "max", "probe", "result", "counted", "missing" }
local HAS_CHUNK = { add = true, max = true, result = true }

local ENCODINGS = { [0] = "lanes", "int8", "int16", "int64", "elements" }
for index, float in ipairs({ "f32", "f16", "bf16", "f64" }) do
    for offset, sum in ipairs({ "sum", "precise sum", "avg", "precise avg" }) do
        ENCODINGS[16 + 4 * (index - 1) + offset - 1] = float .. " " .. sum
    end
end

-- Name, offset, bytes and field, in wire order.
local HEADER = {
    { "version", 0, 1, ProtoField.uint8("switchsum.version", "Version") },
    { "kind", 1, 1, ProtoField.uint8("switchsum.kind", "Kind", base.DEC, KINDS) },
    { "job", 2, 2, ProtoField.uint16("switchsum.job", "Job") },
    { "epoch", 4, 4, ProtoField.uint32("switchsum.epoch", "Epoch", base.HEX) },
    { "sender", 8, 2, ProtoField.uint16("switchsum.sender", "Sender") },
    { "slot", 10, 2, ProtoField.uint16("switchsum.slot", "Slot") },
    { "round", 12, 4, ProtoField.uint32("switchsum.round", "Round") },
    { "check", 16, 4, ProtoField.uint32("switchsum.check", "Check", base.HEX) },
}

-- In a compact packet, these take the first byte of the field that they are named by.
local COMPACT = {
    job = { "encoding", ProtoField.uint8("switchsum.encoding", "Encoding", base.DEC, ENCODINGS) },
    sender = { "declines", ProtoField.uint8("switchsum.declines", "Declines the result") },
}

local packet = Proto("switchsum", "switchsum")
local lanes_field = ProtoField.uint16("switchsum.lanes", "Lanes")
local lane_field = ProtoField.int32("switchsum.lane", "Lane")
local fields = { lanes_field, lane_field, COMPACT.job[2], COMPACT.sender[2] }
for _, entry in ipairs(HEADER) do
    fields[#fields + 1] = entry[4]
end
packet.fields = fields

local malformed = ProtoExpert.new(
    "switchsum.malformed", "Malformed packet", expert.group.MALFORMED, expert.severity.ERROR)
local mismatch = ProtoExpert.new(
    "switchsum.mismatch", "The ranks are in different calls", expert.group.PROTOCOL, expert.severity.WARN)
packet.experts = { malformed, mismatch }

function packet.dissector(bytes, info, root)
    info.cols.protocol = "switchsum"
    local tree = root:add(packet, bytes())
    local function refuse(why)
        tree:add_proto_expert_info(malformed, why)
        info.cols.info = "malformed: " .. why
    end
    if bytes:len() < HEADER_BYTES then
        return refuse("shorter than a header")
    end

    local header = { encoding = 0, declines = 0 }
    local is_compact = bytes(0, 1):uint() == COMPACT_VERSION
    for _, entry in ipairs(HEADER) do
        local range, extra = bytes(entry[2], entry[3]), is_compact and COMPACT[entry[1]]
        if extra then
            header[extra[1]] = range(0, 1):uint()
            tree:add(extra[2], range(0, 1))
            range = range(1)
        end
        header[entry[1]] = range:uint()
        tree:add(entry[4], range)
    end
    local kind = KINDS[header.kind]
    -- The length on the wire: the capture may hold less of each packet.
    local chunk_bytes = bytes:reported_len() - HEADER_BYTES
    local has_chunk = HAS_CHUNK[kind] == true and (chunk_bytes > 0 or not is_compact)
    if header.version ~= VERSION and not is_compact then
        return refuse("unknown version")
    elseif not kind then
        return refuse("unknown kind")
    elseif not ENCODINGS[header.encoding] then
        return refuse("unknown encoding")
    elseif chunk_bytes % LANE_BYTES ~= 0 or (chunk_bytes > 0) ~= has_chunk then
        return refuse("wrong length for its kind")
    end

    local sender = kind == "result" and "" or (" sender=" .. header.sender)
    local notes = (header.encoding > 0 and (" [" .. ENCODINGS[header.encoding] .. "]") or "")
        .. (HAS_CHUNK[kind] and not has_chunk and " [no chunk]" or "")
        .. (header.declines > 0 and " [declines]" or "")
    info.cols.info =
        string.format("%s job=%d%s slot=%d round=%.0f%s", kind, header.job, sender, header.slot, header.round, notes)
    if kind == "result" and header.check == 0 then
        tree:add_proto_expert_info(mismatch)
    end
    if has_chunk and header.encoding == 0 then
        local chunk = tree:add(lanes_field, math.floor(chunk_bytes / LANE_BYTES)):set_generated()
        -- Hundreds of items a packet are slow, so they are made only when shown or filtered on.
        if root:referenced(lane_field) then
            for offset = HEADER_BYTES, bytes:len() - LANE_BYTES, LANE_BYTES do
                chunk:add(lane_field, bytes(offset, LANE_BYTES))
            end
        end
    end
end

local control = Proto("switchsum_control", "switchsum control")
local length_field = ProtoField.uint32("switchsum_control.length", "Length")
local type_field = ProtoField.string("switchsum_control.type", "Type")
control.fields = { length_field, type_field }
local json = Dissector.get("json")

local function message_bytes(bytes, _, offset)
    local length = bytes(offset, LENGTH_BYTES):uint()
    -- Anything longer is not a message, and waiting for its end would hide the rest of the stream.
    return length <= MAX_MESSAGE_BYTES and LENGTH_BYTES + length or bytes:len() - offset
end

local function dissect_message(bytes, info, root)
    local tree = root:add(control, bytes())
    tree:add(length_field, bytes(0, LENGTH_BYTES))
    if bytes:len() > LENGTH_BYTES then
        local body = bytes(LENGTH_BYTES)
        local name = body:raw():match('^{?"([%l_]+)"') or "unknown"
        tree:add(type_field, body, name)
        json:call(body:tvb(), info, tree)
        info.cols.info = name
    end
    info.cols.protocol = "switchsum control"
    return bytes:len()
end

function control.dissector(bytes, info, root)
    dissect_tcp_pdus(bytes, root, LENGTH_BYTES, message_bytes, dissect_message)
    return bytes:len()
end

DissectorTable.get("udp.port"):add(PORT, packet)
DissectorTable.get("tcp.port"):add(PORT, control)
