#include "blur.h"

#include <cumemshim_gtest.h>

CUMEMSHIM_GTEST_LISTENER();

TEST(Blur, Thumbnail) { EXPECT_TRUE(Blur(1000)); }

TEST(Blur, Photo) { EXPECT_TRUE(Blur(50 << 20)); }
