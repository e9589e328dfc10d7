-- Managed by cpuserve.llm. The next deploy undoes any edit.
-- Counts the requests that the gateway itself turns away, by team, model and status. No engine ever hears of them.

local METRIC = "cpuserve_team_refusals_total"
local counts = {}
-- Each worker counts from zero. By this line, whoever stores the counts can tell a new worker from the last.
local WORKER = string.format("# worker %d %f %s", os.time(), os.clock(), tostring(counts))

-- The name comes percent-encoded from names.map, so no client can make up a new series.
local function label_of(encoded)
    local name = (encoded or ""):gsub("%%(%x%x)", function(code) return string.char(tonumber(code, 16)) end)
    return (name:gsub('[\\"]', "\\%0"))
end

core.register_fetches("count_refusal", function(txn)
    local team, model = txn:get_var("txn.holder") or "", label_of(txn:get_var("txn.name"))
    local series = string.format('%s{team="%s",model="%s",status="%d"}', METRIC, team, model, txn.f:status())
    counts[series] = (counts[series] or 0) + 1
    return true
end)

local function page()
    local lines = { WORKER, "# TYPE " .. METRIC .. " counter" }
    for series, count in pairs(counts) do lines[#lines + 1] = series .. " " .. count end
    return table.concat(lines, "\n") .. "\n"
end

core.register_service("refusals", "http", function(applet)
    local text = page() .. "cpuserve_stale_hosts " .. applet:get_var("txn.stale_hosts") .. "\n"
    applet:set_status(200)
    applet:add_header("content-type", "text/plain; version=0.0.4")
    applet:add_header("content-length", #text)
    applet:start_response()
    applet:send(text)
end)

core.register_cli({ "show", "refusals" }, "show refusals : what was turned away, by team", function(applet)
    applet:send(page())
end)
