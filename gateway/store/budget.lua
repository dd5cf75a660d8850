-- A script counts its work in units of about a microsecond, and leaves the rest to its next call.
local Budget = {}
local left = 5000

function Budget.spend(units)
  left = left - units
end

-- `overdraft` allows so many units more.
function Budget.is_spent(overdraft)
  return left + (overdraft or 0) <= 0
end

-- Gives the work that follows these units, whatever came before it.
function Budget.renew(units)
  left = units or 5000
end

return Budget
