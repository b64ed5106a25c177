-- Tables, sorting, strings, errors and coroutines, for Lua 5.4.
local function tree(d) if d==0 then return {} end return {tree(d-1),tree(d-1)} end
for i=1,12 do tree(15) end
local t={} for i=1,200000 do t[i]=tostring((i*7919)%100003) end
table.sort(t)
local s=table.concat(t," ") local n=0
for w in s:gmatch("%d+") do n=n+#w end
for i=1,20000 do pcall(error,"x") end
local co=coroutine.wrap(function() while true do coroutine.yield(1) end end)
for i=1,20000 do co() end
print(n)
