#include "shim/audit/cupti_abi.h"

#include <gtest/gtest.h>

#if __has_include(<cupti.h>)
#include <cupti.h>
#endif

namespace cumemshim::cupti {
namespace {

TEST(CuptiAbi, MatchesNvidiasHeaders) {
#ifndef CUPTI_API_VERSION
  GTEST_SKIP() << "needs cupti.h beside cuda.h";
#else
  EXPECT_EQ(kAlreadySubscribed, CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
  EXPECT_EQ(kFlushForced, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  EXPECT_EQ(kMemoryActivity, CUPTI_ACTIVITY_KIND_MEMORY2);
  EXPECT_EQ(kAllocation, CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION);
  EXPECT_EQ(kPinned, CUPTI_ACTIVITY_MEMORY_KIND_PINNED);
  EXPECT_EQ(kDevice, CUPTI_ACTIVITY_MEMORY_KIND_DEVICE);
  EXPECT_EQ(kArray, CUPTI_ACTIVITY_MEMORY_KIND_ARRAY);
  EXPECT_EQ(kManaged, CUPTI_ACTIVITY_MEMORY_KIND_MANAGED);
  EXPECT_EQ(offsetof(MemoryRecord, operation),
            offsetof(CUpti_ActivityMemory3, memoryOperationType));
  EXPECT_EQ(offsetof(MemoryRecord, memory_kind), offsetof(CUpti_ActivityMemory3, memoryKind));
  EXPECT_EQ(offsetof(MemoryRecord, address), offsetof(CUpti_ActivityMemory3, address));
  EXPECT_EQ(offsetof(MemoryRecord, bytes), offsetof(CUpti_ActivityMemory3, bytes));
#endif
}

}  // namespace
}  // namespace cumemshim::cupti
