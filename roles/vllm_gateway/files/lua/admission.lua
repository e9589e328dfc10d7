-- Managed by cpuserve.llm. The next deploy undoes any edit.
-- The decisions of a gateway that HAProxy's rules cannot make.

local WAIT_SECONDS, MOST_WAITING, POLL_MS = 15, 128, 20
local waiting = {}

-- Key label -> its number of large requests that the table tracks now.
local function tracked(table_name)
    local counts = {}
    for label, entry in pairs(core.backends[table_name].stktable:dump()) do counts[label] = entry.conn_cur end
    return counts
end

-- A large request holds a buffer in the reader from its admission until a server has taken it.
local function has_room(label, places)
    local admitted, taken, all, own = tracked("large-admitted"), tracked("large-taken"), 0, 0
    for holder, count in pairs(admitted) do
        local held = math.max(0, count - (taken[holder] or 0))
        all = all + held
        if holder == label then own = held end
    end
    -- One key's slow uploads must leave room for the other keys.
    return all < places and (own == 0 or own < places - math.ceil(places / 4))
end

core.register_action("admit", { "http-req" }, function(txn, places)
    local label, deadline = txn:get_var("txn.holder"), core.now().sec + WAIT_SECONDS
    -- Seconds at which each waiter gives up. A client that hangs up ends this function with no chance to tidy up.
    local line, ticket, length = waiting[label] or {}, {}, 0
    waiting[label] = line
    for other, ends in pairs(line) do
        if ends < core.now().sec then line[other] = nil else length = length + 1 end
    end
    line[ticket] = deadline
    local admitted = has_room(label, tonumber(places))
    while not admitted and length < MOST_WAITING and core.now().sec < deadline do
        core.msleep(POLL_MS)
        admitted = has_room(label, tonumber(places))
    end
    line[ticket] = nil
    if admitted then txn:set_var("txn.admitted", true) end
end, 1)

core.register_action("pause", { "http-req", "http-res" }, function(_, ms) core.msleep(tonumber(ms)) end, 1)

-- Of the servers that accept the request's key: the one that has its conversation, or else the least loaded.
core.register_action("choose_server", { "http-req" }, function(txn, backend)
    local least = math.huge
    for name in txn:get_var("txn.accepting"):gmatch("%S+") do
        local stats = core.backends[backend].servers[name]:get_stats()
        local is_home = txn:get_var("txn.returning") and stats.sid == txn:get_var("txn.home")
        local load = is_home and 0 or (stats.scur + stats.qcur + 1) / stats.uweight
        if stats.status:find("^UP") and load < least then
            least = load
            txn:set_var("txn.server", name)
        end
    end
end, 1)

-- A worker that a reload has replaced no longer checks health, and its keys and routes may be out of date.
core.register_action("find_successor", { "http-req" }, function(txn, path)
    local socket = core.tcp()
    socket:settimeout(1)
    if socket:connect("unix@" .. path) then txn:set_var("txn.succeeded", true) end
    socket:close()
end, 1)

-- The JSON in a file that starts with the time at which it lapses. The file is in memory, so reading it does not block.
local function lease(path)
    local file = io.open(path)
    if not file then return "null" end
    local expires, _, value = file:read("n", 1, "a")
    file:close()
    return expires > core.now().sec and value or "null"
end

core.register_fetches("lease", function(_, path) return lease(path) end)

-- The ids of the requests that a hold has given up on. A fleet gateway sends each again, and it must not wait anew.
local given_up = {}

local function has_a_server(backend)
    for _, server in pairs(core.backends[backend].servers) do
        if server:get_stats().status:find("^UP") then return true end
    end
    return false
end

-- Until a server is up, the rollout has ended, or the request may wait no longer.
core.register_action("hold", { "http-req" }, function(txn, backend, path, seconds)
    local id = txn:get_var("txn.id")
    if given_up[id] then txn:set_var("txn.routed_at", given_up[id]) end
    local since = txn:get_var("txn.routed_at")
    while lease(path) == "true" and not has_a_server(backend) do
        if core.now().sec >= since + tonumber(seconds) then
            given_up[id] = since
            return
        end
        core.msleep(10 * POLL_MS)
    end
    given_up = {}
end, 3)

-- HAProxy has one page for all of these.
core.register_fetches("why_unavailable", function(txn, queue_timeout)
    local message, code = "No replica of this model is serving.", "unavailable"
    if txn.f:srv_id() then
        message, code = "The gateway could not connect to a replica.", "connection_failed"
    elseif txn.f:date() - (txn:get_var("txn.routed_at") or math.huge) >= tonumber(queue_timeout) then
        message = "No replica took the request within the limit of " .. queue_timeout .. " seconds."
        code = "queue_timeout"
    end
    return '{"error": {"message": "' .. message .. '", "type": "server_error", "param": null, "code": "' .. code .. '"}}'
end)
