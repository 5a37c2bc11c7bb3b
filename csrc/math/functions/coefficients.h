// Written by tools/derive_coefficients.py.
// Coefficients start at the constant term, and errors are relative.
#pragma once

#include "../portable.h"

// clang-format off
namespace exact {

struct DoubleDouble {
  double high, low;
};

inline constexpr double kLn2 = 0x1.62e42fefa39efp-1, kLn2Low = 0x1.abc9e3b39803fp-56;
inline constexpr double kLog2OfE = 0x1.71547652b82fep+0, kLog2OfELow = 0x1.777d0ffda0d24p-56;
inline constexpr double kLog10Of2 = 0x1.34413509f79ffp-2, kLog10Of2Low = -0x1.9dc1da994fd21p-59;
inline constexpr double kGeluLinear = -0x1.26aec21bce759p+1, kGeluLinearLow = -0x1.2ed2859b4314fp-53;
inline constexpr double kGeluCubic = -0x1.a5a7cf7572a98p-4, kGeluCubicLow = 0x1.b91c940e4cfcfp-58;

// (2^r - 1) / r, on [-0.5001, 0.5001].
// Error 2^-37.7
EXACT_TABLE double kExp2Double[] = {
    0x1.62e42fef9cd44p-1, 0x1.ebfbdff85f6c8p-3, 0x1.c6b08da6d33a2p-5, 0x1.3b2ab6a0d00cfp-7,
    0x1.5d8775df5efe2p-10, 0x1.43099b249066cp-13, 0x1.00c0b92f95477p-16, 0x1.62c0851a489a9p-20,
};
// Error 2^-107.5
EXACT_TABLE DoubleDouble kExp2Pair[] = {
    {0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56},
    {0x1.ebfbdff82c58fp-3, -0x1.5e43a53e44d73p-57},
    {0x1.c6b08d704a0cp-5, -0x1.d33162751354fp-59},
    {0x1.3b2ab6fba4e77p-7, 0x1.4e65df054f901p-62},
    {0x1.5d87fe78a6731p-10, 0x1.0717f6a0dcaa9p-66},
    {0x1.430912f86c787p-13, 0x1.bd2c2d427b398p-67},
    {0x1.ffcbfc588b0c7p-17, -0x1.e53ad9b5cfbb7p-71},
    {0x1.62c0223a5c824p-20, -0x1.3e3ad1eef7929p-79},
    {0x1.b5253d395e7c4p-24, -0x1.2b1a775d104d9p-79},
    {0x1.e4cf5158b8ecbp-28, -0x1.8835a96368148p-83},
    {0x1.e8cac7351bb21p-32, 0x1.860de5152368cp-87},
    {0x1.c3bd650fc20eep-36, -0x1.4c306a8eb79f7p-91},
    {0x1.816193166e7a4p-40, 0x1.c2ffa1a67363bp-95},
    {0x1.314964d8d5f56p-44, -0x1.cebf5d5b90231p-99},
    {0x1.c36e84310eb9cp-49, -0x1.533568ce05d95p-104},
    {0x1.38e882b7c87d7p-53, 0x1.25c682d93c326p-107},
    {0x1.98446b158887dp-58, -0x1.bc92ad2315ceep-114},
    {0x1.f7d8e7fc780dp-63, -0x1.025db8be829d7p-117},
    {0x1.25a822396725dp-67, -0x1.3deee9eb1031p-122},
};

// The same, for an exponential that needs no rounding test, on [-0.5001, 0.5001].
// Error 2^-49.5
EXACT_TABLE double kExp2FullDouble[] = {
    0x1.62e42fefa39f7p-1, 0x1.ebfbdff82c541p-3, 0x1.c6b08d7044188p-5, 0x1.3b2ab6fbb40e9p-7,
    0x1.5d87fe907f61dp-10, 0x1.430912c7f0ec5p-13, 0x1.ffcb76a85a92fp-17, 0x1.62c0831d56cp-20,
    0x1.b656f20f27516p-24, 0x1.e4cfce9826d81p-28,
};

// (e^x - 1) / x, on [-0.5, 0.5].
// Error 2^-22.9
EXACT_TABLE float kExpm1Float[] = {
    0x1.000002p+0, 0x1.fffff4p-2, 0x1.5551bp-3, 0x1.555996p-5,
    0x1.1381aep-7, 0x1.6c189p-10,
};

// log2((1 + s) / (1 - s)) / s, in s^2, on [0, 0.0295].
// Error 2^-22.7
EXACT_TABLE float kLog2Float[] = {
    0x1.71547ap+1, 0x1.ec553p-1, 0x1.310f8ap-1,
};
// Error 2^-45.1
EXACT_TABLE double kLog2Double[] = {
    0x1.71547652b824fp+1, 0x1.ec709dc540accp-1, 0x1.2776c28df5b68p-1, 0x1.a61a33453d391p-2,
    0x1.479492af18f5cp-2, 0x1.21bc6eda9eaa4p-2,
};
// Error 2^-109.7
EXACT_TABLE DoubleDouble kLog2Pair[] = {
    {0x1.71547652b82fep+1, 0x1.777d0ffda0d24p-55},
    {0x1.ec709dc3a03fdp-1, 0x1.d27f0554897cdp-55},
    {0x1.2776c50ef9bfep-1, 0x1.e4b29cdaabc09p-55},
    {0x1.a61762a7aded9p-2, 0x1.fb220500b3561p-57},
    {0x1.484b13d7c02a9p-2, -0x1.d71fefbbbc024p-60},
    {0x1.0c9a84994022dp-2, -0x1.da1fea48a229p-58},
    {0x1.c68f568d317dp-3, 0x1.5f9b86aff0eeap-58},
    {0x1.89f3b16949285p-3, 0x1.6e6284f74ce9cp-57},
    {0x1.5b9ac9b8c0b4ep-3, -0x1.7da105f0a2ad9p-57},
    {0x1.3703c18b26268p-3, -0x1.716c260b2f78p-59},
    {0x1.19650187540f4p-3, 0x1.a8dcf44a78d86p-59},
    {0x1.00e9d8006c2d9p-3, 0x1.c39a4a91d8bffp-57},
    {0x1.d9558b6c8a84bp-4, 0x1.e063af553e83p-59},
    {0x1.abe9627e39afdp-4, 0x1.3243e8198ce5ap-59},
    {0x1.f66ce3cdf9fd5p-4, -0x1.2dba41f52b42ap-61},
};

// sin(pi r) / r, in r^2, on [0, 0.2502].
// Error 2^-24.6
EXACT_TABLE float kSineFloat[] = {
    0x1.921fb6p+1, -0x1.4abbc2p+2, 0x1.4668aep+1, -0x1.324c94p-1,
    0x1.3dac24p-4,
};
// Error 2^-43.9
EXACT_TABLE double kSineDouble[] = {
    0x1.921fb54442b5cp+1, -0x1.4abbce6247d47p+2, 0x1.466bc66dbe291p+1, -0x1.32d2c9698b53ap-1,
    0x1.5076fde13488ep-4, -0x1.e297a2389da21p-8, 0x1.d4e855b3c692dp-12,
};
// Error 2^-80.8
EXACT_TABLE DoubleDouble kSinePair[] = {
    {0x1.921fb54442d18p+1, 0x1.1a6262f8950aep-53},
    {-0x1.4abbce625be53p+2, 0x1.055183a9fbc03p-52},
    {0x1.466bc6775aae2p+1, -0x1.6ebaceed983p-54},
    {-0x1.32d2cce62bd86p-1, 0x1.7d0460401d077p-55},
    {0x1.50783487ee765p-4, -0x1.f3ba1f9e1315dp-59},
    {-0x1.e3074fde86602p-8, 0x1.734236d01c01cp-63},
    {0x1.e8f434ce9e41ap-12, -0x1.18002222a1a2dp-66},
    {-0x1.6fadb9433bfafp-16, 0x1.aee3b343a490cp-70},
    {0x1.aaebcb9beeb35p-21, -0x1.ba8e4b2a59068p-75},
    {-0x1.8a1a47434c134p-26, -0x1.682f856a40c58p-84},
    {0x1.2087b1c01f9bbp-31, -0x1.985da516fad1ap-86},
};

// erf(x) / x, in x^2, on [0, 16].
// Error 2^-23.9
EXACT_TABLE float kErfFloatAbove[] = {
    0x1.20dd74p+0, 0x1.8c668p-3, 0x1.b3051ap-5, 0x1.fd0cfep-9,
    0x1.2a6552p-12, 0x1.0aa5c8p-19,
};
EXACT_TABLE float kErfFloatBelow[] = {
    0x1p+0, 0x1.027ddp-1, 0x1.d87d78p-4, 0x1.f25698p-7,
    0x1.36d08cp-10, 0x1.39e59ep-15,
};
// Error 2^-40.7
EXACT_TABLE double kErfDoubleAbove[] = {
    0x1.20dd75042a6d4p+0, 0x1.9a91cad78d84fp-3, 0x1.e775568fdac58p-5, 0x1.5484789e1c723p-8,
    0x1.30ad6a542911bp-11, 0x1.c1d8e7b64dcabp-16, 0x1.5991edf80d213p-20, 0x1.bd7bfd29c5dcbp-27,
};
EXACT_TABLE double kErfDoubleBelow[] = {
    0x1p+0, 0x1.05a18ffe2a8c8p-1, 0x1.f81511911ccfap-4, 0x1.2c6ded1961c62p-6,
    0x1.e6f289a842f07p-10, 0x1.1353413e5ceep-13, 0x1.a4299d11cbe24p-18, 0x1.74411264964e5p-23,
    0x1.c272b25bf48a3p-32,
};
// Error 2^-78.4
EXACT_TABLE DoubleDouble kErfPairAbove[] = {
    {0x1.20dd750429b6dp+0, 0x1.1ae3a5c61ffc9p-56},
    {0x1.9c8b02ba77a6ep-3, -0x1.599c7127822eap-58},
    {0x1.01386f87419a4p-4, -0x1.329f43c1f4af1p-58},
    {0x1.80ef193d3526ap-8, -0x1.2afb1503001afp-62},
    {0x1.907107ae2c69dp-11, -0x1.69bf98f85e8dap-65},
    {0x1.7f5ae5d1c885bp-15, -0x1.44ee6174c01c8p-69},
    {0x1.b9d7da2c77483p-19, 0x1.5969509367bdfp-73},
    {0x1.1b73693d5c5cdp-23, -0x1.243b516fdd849p-85},
    {0x1.8564a5668b69bp-28, -0x1.ee2cc35d4e9fcp-82},
    {0x1.4066ce0a0184dp-33, 0x1.31086fa0542b4p-87},
    {0x1.efd7200078c1fp-39, 0x1.0eea98ae16c98p-93},
    {0x1.a534aacc70072p-45, 0x1.073477f71d38ep-105},
    {0x1.f1fc1d527aebcp-52, 0x1.33e1e83c048c1p-106},
    {0x1.5cf1e7216fc28p-61, -0x1.cb72f44e76a46p-115},
};
EXACT_TABLE DoubleDouble kErfPairBelow[] = {
    {0x1p+0, 0x0p+0},
    {0x1.06117f3a5751cp-1, -0x1.85ef3cfcd3bccp-55},
    {0x1.029a30e45e896p-3, -0x1.d4b296b6b7a5fp-57},
    {0x1.465e0daa9ff21p-6, -0x1.fdc1186ea0c04p-60},
    {0x1.26886fe73026fp-9, -0x1.8cd0a652741d6p-63},
    {0x1.926785a1f848bp-13, 0x1.b13da5dc55ae6p-69},
    {0x1.ad4266faf2b8bp-17, -0x1.bc457b0abdbf3p-71},
    {0x1.6af5e8dc91e38p-21, -0x1.ffb476de26592p-75},
    {0x1.e7c7b1ecb8101p-26, -0x1.35521987a1716p-80},
    {0x1.01c24e4fc8929p-30, 0x1.19bcd9b09f33dp-84},
    {0x1.a084a50d8251dp-36, 0x1.0cc9cd90c6f1dp-92},
    {0x1.e49ffda8e170ep-42, -0x1.47fb4eb002288p-96},
    {0x1.6346f102442bp-48, 0x1.7196817084d13p-102},
    {0x1.b9e8c46fbffbcp-56, -0x1.f88eab9eaa6f1p-110},
};

// Phi(-a) e^(a^2 / 2), on [0, 15].
// Error 2^-24.8
EXACT_TABLE float kTailFloatAbove[] = {
    0x1p-1, 0x1.c1d41ep-2, 0x1.78c5cap-3, 0x1.4ee76p-5,
    0x1.10319ap-8,
};
EXACT_TABLE float kTailFloatBelow[] = {
    0x1p+0, 0x1.ad2c4p+0, 0x1.349f4cp+0, 0x1.e2ba46p-2,
    0x1.a3c3c6p-4, 0x1.5524p-7,
};
// Error 2^-39.6
EXACT_TABLE double kTailDoubleAbove[] = {
    0x1.000000000150ep-1, 0x1.25050e7abe5cap-1, 0x1.4984910c1875ep-2, 0x1.be125a544e51ap-4,
    0x1.7b6ec72cf0e13p-6, 0x1.81761e203883p-9, 0x1.73c88b2ec4412p-13,
};
EXACT_TABLE double kTailDoubleBelow[] = {
    0x1p+0, 0x1.f147381a01d76p+0, 0x1.b1878e6341d26p+0, 0x1.ba399cc65c0c2p-1,
    0x1.1f16252a0d53ap-2, 0x1.df2ff2e76a3dcp-5, 0x1.e31ac212aa05cp-8, 0x1.d1f617ae88d08p-12,
};
// Error 2^-78.2
EXACT_TABLE DoubleDouble kTailPairAbove[] = {
    {0x1p-1, 0x1.c1bd4198cf01fp-80},
    {0x1.c612f8ccf57fep-1, 0x1.28cee91af91a7p-55},
    {0x1.91f21d1e214d2p-1, 0x1.1dda67ba17fd1p-56},
    {0x1.cd3a2b7e2da1bp-2, 0x1.0016c3d8538e8p-58},
    {0x1.7a66847a011cbp-3, -0x1.c07e13768d8d7p-57},
    {0x1.d116353bb8a4ep-5, 0x1.cc62380e94a45p-62},
    {0x1.b5bb896bc6e19p-7, 0x1.c3e49db1e70ebp-63},
    {0x1.3d79549900662p-9, -0x1.daaaf0c2d246bp-63},
    {0x1.603d15be80919p-12, -0x1.7979088d0745cp-66},
    {0x1.23ecf97b5f2f2p-15, -0x1.e5e53bb147d35p-69},
    {0x1.5801b665fdc88p-19, 0x1.f50988b13ee5p-74},
    {0x1.03daf87eb85f5p-23, -0x1.8c35dc232fecdp-77},
    {0x1.7f0e439cb7b77p-29, 0x1.6438be5995fb7p-84},
};
EXACT_TABLE DoubleDouble kTailPairBelow[] = {
    {0x1p+0, 0x0p+0},
    {0x1.492a9135cb993p+1, 0x1.2177d57eea6bep-53},
    {0x1.8f9c0cc32833bp+1, 0x1.cb7797bb85c6ep-57},
    {0x1.2f9bea92d6561p+1, -0x1.93808e68ec14cp-58},
    {0x1.4292557540e36p+0, -0x1.73ea1adad9467p-55},
    {0x1.fae249a09f1bcp-2, -0x1.88e029a07dea4p-56},
    {0x1.2f8873fc042c5p-3, 0x1.5085cfc7cdc6dp-58},
    {0x1.1919f686ff6dcp-5, 0x1.b2bafb2432c43p-59},
    {0x1.939255bd00798p-8, 0x1.484a45d091f49p-63},
    {0x1.bcd39faa646bp-11, 0x1.69157fd920ec8p-69},
    {0x1.6f2592eb65f9p-14, 0x1.78cb294bd5e22p-69},
    {0x1.af9e06572b3cp-18, 0x1.11e207044202ap-72},
    {0x1.45ae2dfb309bp-22, -0x1.5b90960bbadb8p-81},
    {0x1.e016d26b12278p-28, 0x1.f3ab86d0858e3p-83},
};

// Entry i is 1 / pi modulo 2^(1 - 8 i), in three parts, none of them negative.
EXACT_TABLE double kInversePiHigh[] = {
    0x1.45f306dc9c882p-2, 0x1.7cc1b727220a9p-8, 0x1.836e4e441529fp-17, 0x1.b727220a94fe1p-24,
    0x1.27220a94fe13ap-32, 0x1.220a94fe13abep-40, 0x1.529fc2757d1f5p-53, 0x1.29fc2757d1f53p-57,
    0x1.fc2757d1f534dp-65, 0x1.3abe8fa9a6eep-76, 0x1.abe8fa9a6ee06p-80, 0x1.e8fa9a6ee06dbp-88,
    0x1.f534ddc0db629p-97, 0x1.34ddc0db62959p-105, 0x1.bb81b6c52b327p-114, 0x1.c0db6295993c4p-121,
};
EXACT_TABLE double kInversePiMiddle[] = {
    0x1.4a7f09d5f47d4p-55, 0x1.3f84eafa3ea69p-62, 0x1.84eafa3ea69bbp-70, 0x1.d5f47d4d37703p-79,
    0x1.7d1f534ddc0dbp-85, 0x1.1f534ddc0db62p-93, 0x1.a6ee06db14accp-108, 0x1.377036d8a5664p-111,
    0x1.b81b6c52b3278p-118, 0x1.b6c52b3278872p-130, 0x1.b6295993c439p-133, 0x1.4acc9e21c820fp-144,
    0x1.664f10e4107f9p-151, 0x1.278872083fca2p-158, 0x1.10e4107f9458ep-167, 0x1.c820ff28b1d5ep-176,
};
EXACT_TABLE double kInversePiLow[] = {
    0x1.a6ee06db14accp-108, 0x1.77036d8a5664fp-115, 0x1.036d8a5664f1p-123, 0x1.b6295993c439p-133,
    0x1.8a5664f10e41p-139, 0x1.2b3278872083fp-146, 0x1.3c439041fe516p-161, 0x1.e21c820ff28b1p-164,
    0x1.0e4107f9458eap-171, 0x1.07f9458eaf7aep-187, 0x1.07f9458eaf7aep-187, 0x1.e5163abdebbc5p-197,
    0x1.163abdebbc561p-205, 0x1.8eaf7aef1586dp-211, 0x1.5ef5de2b0db92p-220, 0x1.ebbc561b7246ep-229,
};
EXACT_TABLE float kInversePiFloat[] = {
    0x1.45f306p-2, 0x1.b9391p-27,
};

}  // namespace exact
// clang-format on
