-- Managed by cpuserve.llm. The next deploy undoes any edit.
-- Remembers the requests that an engine has failed, so that one which breaks engines does not go through them all.
-- A request is known by its key's label and a hash of its body.

local GENERATION, FIRST_REFUSAL_SECONDS, LONGEST_REFUSAL_SECONDS = 10000, 120, 3600
-- How long a server may take to be seen to be down, and to come back.
local NOTICE_SECONDS, RESTART_SECONDS = 5, 900
-- Request -> ANSWERED, or its failures in a row. When the newer table is full, the older is forgotten.
local ANSWERED, newer, older, size = true, {}, {}, 0
-- Server -> the number of requests that it has failed.
local failed = {}

local function remember(request, outcome)
    if size >= GENERATION then newer, older, size = {}, newer, 0 end
    newer[request], size = outcome, size + (newer[request] and 0 or 1)
end

local function history_of(txn)
    local request = txn:get_var("txn.holder") .. " " .. (txn:get_var("txn.body") or "")
    local history = newer[request] or older[request]
    if history then remember(request, history) end
    return history, request
end

-- Says whether this request may be what broke the engine. One that has had an answer before is not.
core.register_fetches("note_outcome", function(txn)
    local history, request = history_of(txn)
    local server, now = txn.f:srv_name(), core.now().sec
    if not txn:get_var("txn.failed") then
        if txn.f:status() == 200 then remember(request, ANSWERED) end
        return false
    end
    failed[server] = (failed[server] or 0) + 1
    if history == ANSWERED then return false end
    -- Copies that were sent to one server together have failed once.
    local is_copy = history and history.server == server and now - history.at <= NOTICE_SECONDS
    remember(request, { count = (history and history.count or 0) + (is_copy and 0 or 1), server = server, at = now })
    return true
end)

-- One failure may be another request's doing, so it costs a request only the last server that is left.
core.register_fetches("breaks_engines", function(txn, backend)
    local history = history_of(txn)
    if not history or history == ANSWERED then return false end
    local age = core.now().sec - history.at
    if history.count > 1 then
        return age < math.min(FIRST_REFUSAL_SECONDS * 2 ^ (history.count - 2), LONGEST_REFUSAL_SECONDS)
    end
    local server = core.backends[backend].servers[history.server]
    local is_up = server and server:get_stats().status:find("^UP")
    local others = txn.f:nbsrv(backend) - (is_up and 1 or 0)
    return others == 1 and age < (is_up and NOTICE_SECONDS or RESTART_SECONDS)
end)

core.register_cli({ "show", "failures" }, "show failures : how many requests each server has failed", function(applet)
    for server, count in pairs(failed) do applet:send(server .. " " .. count .. "\n") end
end)
