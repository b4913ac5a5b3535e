// The table of processes. Nothing here has side effects.
#pragma once

#include "tools/memx-top/line.h"
#include "tools/memx-top/sample.h"

namespace memx::top {

/// From left to right.
enum class Column {
  kPid,
  kCommand,
  kUsed,
  kBudget,
  kLogical,
  kWhere,
  kRatio,
  kFaults,
  kP99,
  kStalled,
  kRead,
  kWritten,
};

/// Figures go from high to low, and pids and commands the other way, unless reversed.
struct Order {
  Column column = Column::kLogical;
  bool reversed = false;
};

std::vector<const Process*> sorted(const std::vector<Process>& processes, Order order);

/// The neighbour among the columns that fit, going round at the ends.
Column next_column(Column column, bool rightwards, int width);

/// Marks the order, if one is given.
Line table_heading(std::optional<Order> order, int width);
Line table_row(const Process& process, bool selected, int width);

}  // namespace memx::top
