-- Managed by cpuserve.llm. The next deploy undoes any edit.
-- Finds in a request's JSON or form what routing needs: the model, and the conversation that it belongs to.
-- HAProxy's own json_query gives up on most \u escapes and on deep nesting. This builds no tree and does not
-- recurse, so its memory is one copy of the body. It does not check the JSON, which is the engine's job.

local find, byte, sub = string.find, string.byte, string.sub
local QUOTE, BACKSLASH, COMMA, OBJECT, ARRAY = byte('"\\,{[', 1, 5)
local ESCAPES = { b = "\b", f = "\f", n = "\n", r = "\r", t = "\t" }
local LONGEST_NAME, MOST_PARTS = 4096, 16
local WORTH_COLLECTING = 256 * 1024

local function string_end(text, at)
    while true do
        at = find(text, '"', at + 1, true)
        if not at then return #text end
        local before = at - 1
        while byte(text, before) == BACKSLASH do before = before - 1 end
        if (at - before) % 2 == 1 then return at end
    end
end

local function value_end(text, at)
    local first = byte(text, at)
    if first == QUOTE then return string_end(text, at) end
    if first ~= OBJECT and first ~= ARRAY then return (find(text, "[,%]}]", at + 1) or #text + 1) - 1 end
    local depth = 1
    while depth > 0 do
        at = find(text, '[][{}"]', at + 1)
        if not at then return #text end
        local mark = byte(text, at)
        if mark == QUOTE then
            at = string_end(text, at)
        else
            depth = depth + ((mark == OBJECT or mark == ARRAY) and 1 or -1)
        end
    end
    return at
end

-- The text of the short string that starts at this place; nil for anything else.
local function name_at(text, at)
    if not at or byte(text, at) ~= QUOTE then return nil end
    local last = string_end(text, at)
    if last - at > LONGEST_NAME then return nil end
    local raw, parts, from = sub(text, at + 1, last - 1), {}, 1
    while true do
        local slash = find(raw, "\\", from, true)
        parts[#parts + 1] = sub(raw, from, (slash or 0) - 1)
        if not slash then return table.concat(parts) end
        local high, low = raw:match("^u([dD][89abAB]%x%x)\\u([dD][c-fC-F]%x%x)", slash + 1)
        local code = raw:match("^u(%x%x%x%x)", slash + 1)
        if high then
            local point = 0x10000 + (tonumber(high, 16) - 0xD800) * 0x400 + tonumber(low, 16) - 0xDC00
            parts[#parts + 1], from = utf8.char(point), slash + 12
        elseif code then
            parts[#parts + 1], from = utf8.char(tonumber(code, 16)), slash + 6
        else
            local letter = sub(raw, slash + 1, slash + 1)
            parts[#parts + 1], from = ESCAPES[letter] or letter, slash + 2
        end
    end
end

-- Iterates over where each value of an array or object starts. For an object, it also gives the key.
local function children(text, at, kind)
    local more = at and byte(text, at) == kind
    return function()
        if not more then return nil end
        local key, start = nil, find(text, "%S", at + 1)
        if start and kind == OBJECT then
            if byte(text, start) ~= QUOTE then return nil end
            key = name_at(text, start)
            start = text:match("^%s*:%s*()", string_end(text, start) + 1)
        end
        if not start or find(text, "^[%]}]", start) then return nil end
        at = find(text, "%S", value_end(text, start) + 1)
        more = at and byte(text, at) == COMMA
        return start, key
    end
end

-- Where the values of two keys start. Of a key that is repeated, the last counts, as it does for the engine.
local function fields(text, at, one, other)
    local one_at, other_at
    for start, key in children(text, at, OBJECT) do
        if key == one then one_at = start elseif key and key == other then other_at = start end
    end
    return one_at, other_at
end

local function digest(txn, text)
    return txn.c:hex(txn.c:sha2(text, 256))
end

-- Of a string, or of the texts in a list of parts. Clients switch between the two, and move marks from part to part.
local function with_content(txn, text, so_far, content)
    if byte(text, content) ~= ARRAY then return digest(txn, so_far .. sub(text, content, value_end(text, content))) end
    local count = 0
    for part in children(text, content, ARRAY) do
        part, count = fields(text, part, "text") or part, count + 1
        so_far = digest(txn, so_far .. sub(text, part, value_end(text, part)))
        if count == MOST_PARTS then break end
    end
    return so_far
end

-- A conversation is known by its messages up to the end of what the user says first, which every later turn repeats.
-- The Responses API takes one string in their place, and has items without a role for tool calls and thinking.
local function read_conversation(txn, text, messages)
    local opening, stage, count = "", "instructions", 0
    if messages and byte(text, messages) == QUOTE then opening = with_content(txn, text, "", messages) end
    for message in children(text, messages, ARRAY) do
        local role_at, content = fields(text, message, "role", "content")
        local role = name_at(text, role_at)
        local is_answer = role == "assistant" or not role
        if role == "user" and stage == "instructions" then stage = "question" end
        if role ~= "user" and stage == "question" or count == MOST_PARTS then stage = "history" end
        if content and stage ~= "history" then opening, count = with_content(txn, text, opening, content), count + 1 end
        if is_answer then txn:set_var("txn.returning", "1") end
        if is_answer and stage == "history" then break end
    end
    if opening ~= "" then txn:set_var("txn.conversation", sub(opening, 1, 40)) end
end

-- The field "model" of a multipart form, as clients send one with a recording.
local function model_in_form(text, boundary)
    local delimiter, model = "\r\n--" .. boundary, nil
    local _, at = find(text, "--" .. boundary, 1, true)
    while at do
        local ends, next_at = find(text, delimiter, at, true)
        local part = sub(text, at + 1, math.min((ends or at) - 1, at + LONGEST_NAME))
        local headers, value = part:match("^(.-\r\n)\r\n(.*)$")
        if headers and find(headers, '[;%s][Nn][Aa][Mm][Ee]="?model"?[;\r]') then model = value end
        at = next_at
    end
    return model
end

core.register_action("read_request", { "http-req" }, function(txn)
    local text, kind, model = txn.f:req_body() or "", txn.f:req_fhdr("content-type") or "", nil
    local _, boundary_at = find(kind:lower(), '^multipart/form%-data.*boundary="?')
    if boundary_at then
        model = model_in_form(text, kind:match('[^";]*', boundary_at + 1))
    else
        local turns = txn.f:path() == "/v1/responses" and "input" or "messages"
        local model_at, messages = fields(text, find(text, "{", 1, true), "model", turns)
        model = name_at(text, model_at)
        read_conversation(txn, text, messages)
    end
    if model and model ~= "" then txn:set_var("txn.model", digest(txn, model)) end
    if #text > WORTH_COLLECTING then
        text = nil
        collectgarbage()
    end
end)
