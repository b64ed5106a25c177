-- Arithmetic, closures, method calls and string building: work that mixed.lua hardly does.
local Point = {}
Point.__index = Point
function Point.new(x, y) return setmetatable({x = x, y = y, vx = 0.0, vy = 0.0}, Point) end
function Point:pull(other)
  local dx, dy = other.x - self.x, other.y - self.y
  local force = 0.01 / math.sqrt(dx * dx + dy * dy + 1) ^ 3
  self.vx, self.vy = self.vx + dx * force, self.vy + dy * force
end
local points = {}
for i = 1, 30 do points[i] = Point.new(i % 7, i / 3) end
for _ = 1, 600 do
  for _, a in ipairs(points) do
    for _, b in ipairs(points) do a:pull(b) end
    a.x, a.y = a.x + a.vx, a.y + a.vy
  end
end

local function fibonacci(n) return n < 2 and n or fibonacci(n - 1) + fibonacci(n - 2) end
local composite, primes = {}, 0
for i = 2, 1000000 do composite[i] = false end
for i = 2, 1000000 do
  if not composite[i] then
    primes = primes + 1
    for j = i * i, 1000000, i do composite[j] = true end
  end
end

local length = 0
for i = 1, 50000 do
  local function tag(text) return ("<%d:%s>"):format(i & 255, text) end
  length = length + #tag(("ab"):rep(i % 9)):upper():gsub("B", "cd")
end
print(("%.3f"):format(points[1].x), fibonacci(29), primes, length)
