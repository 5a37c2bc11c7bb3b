// Written by tools/derive_wide_coefficients.py.
// Coefficients start at the constant term, and errors are relative.
#pragma once

#include "pair.h"

// clang-format off
namespace exact::wide {

EXACT_TABLE Pair kPi = {0x1.921fb54442d18p+1, 0x1.1a62633145c07p-53};
EXACT_TABLE Pair kLn2 = {0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56};
EXACT_TABLE Pair kLog2OfE = {0x1.71547652b82fep+0, 0x1.777d0ffda0d24p-56};
EXACT_TABLE Pair kLog10Of2 = {0x1.34413509f79ffp-2, -0x1.9dc1da994fd21p-59};
EXACT_TABLE Pair kRoot2 = {0x1.6a09e667f3bcdp+0, -0x1.bdd3413b26456p-54};
EXACT_TABLE Pair kErfSlope = {0x1.20dd750429b6dp+0, 0x1.1ae3a914fed8p-56};
EXACT_TABLE Pair kLogRoot2Pi = {0x1.d67f1c864beb5p-1, -0x1.65b5a1b7ff5dfp-55};
EXACT_TABLE Pair kGeluLinear = {0x1.9884533d43651p+0, -0x1.cbc0d30ebfd15p-54};
EXACT_TABLE Pair kGeluCubic = {0x1.2444f2a4d8b4bp-4, -0x1.6c843a29d1c7p-61};
EXACT_TABLE double kDigammaZero[] = {0x1.762d86356be3fp+0, 0x1.b86a722197829p-54, 0x1.e0d62a6be90c7p-109};
EXACT_TABLE double kInversePi[] = {0x1.45f306dc9c883p-2, -0x1.6b01ec5417056p-56, -0x1.6447e493ad4cep-110};

// (2^r - 1) / r, on [-0.5001, 0.5001].
EXACT_TABLE Polynomial<6, 8> kExp2 = {{  // to 2^-68
    {0x1.62e42fefa39efp-1, 0x1.abca000ac2a84p-56},
    {0x1.ebfbdff82c58fp-3, -0x1.5e4392d424ba5p-57},
    {0x1.c6b08d704a0cp-5, -0x1.d48c67b491c23p-59},
    {0x1.3b2ab6fba4e77p-7, 0x1.4d0e47ff2e607p-62},
    {0x1.5d87fe78a6734p-10, -0x1.ce9878012aeaap-65},
    {0x1.430912f86c789p-13, 0x1.f779b24535446p-68},
  }, {
    0x1.ffcbfc5889046p-17, 0x1.62c0223a5b6e6p-20, 0x1.b5253d44f8c7p-24,
    0x1.e4cf516340ceep-28, 0x1.e8ca832d1c1b7p-32, 0x1.c3bd2df2de9bep-36,
    0x1.822757934dbfdp-40, 0x1.31dc4257c4e46p-44,
}};

// log2((1 + s) / (1 - s)) / s, in s^2, on [0, 0.0295].
EXACT_TABLE Polynomial<4, 7> kLog2 = {{  // to 2^-74
    {0x1.71547652b82fep+1, 0x1.777d109d3a761p-55},
    {0x1.ec709dc3a03fdp-1, 0x1.d26b11ab3a1dcp-55},
    {0x1.2776c50ef9bffp-1, -0x1.b1ca390513fd4p-55},
    {0x1.a61762a7ade6cp-2, 0x1.e8ebf9ff84934p-56},
  }, {
    0x1.484b13d7c759cp-2, 0x1.0c9a8494d3172p-2, 0x1.c68f59f29359dp-3,
    0x1.89f2db91865b6p-3, 0x1.5bbc7aec0b4a1p-3, 0x1.33bcb4323c0d8p-3,
    0x1.46deb350524b6p-3,
}};
EXACT_TABLE Polynomial<10, 5> kFineLog2 = {{  // to 2^-102
    {0x1.71547652b82fep+1, 0x1.777d0ffda0d24p-55},
    {0x1.ec709dc3a03fdp-1, 0x1.d27f0554897d8p-55},
    {0x1.2776c50ef9bfep-1, 0x1.e4b29cdaa60d8p-55},
    {0x1.a61762a7aded9p-2, 0x1.fb22054e162c1p-57},
    {0x1.484b13d7c02a9p-2, -0x1.d724380c86925p-60},
    {0x1.0c9a84994022dp-2, -0x1.d8fd42eb23bc4p-58},
    {0x1.c68f568d317dp-3, 0x1.2ff61c0886e1ap-59},
    {0x1.89f3b16949291p-3, -0x1.a47febc510239p-62},
    {0x1.5b9ac9b8c0787p-3, 0x1.05b372187f2dfp-60},
    {0x1.3703c18b33f6ap-3, 0x1.18e80d7fff831p-61},
  }, {
    0x1.196501851cdf4p-3, 0x1.00e9d83ee276cp-3, 0x1.d955826dc93c2p-4,
    0x1.abe9c41e14813p-4, 0x1.f66b0ad289a2cp-4,
}};

// sin(pi r) / r, in r^2, on [0, 0.2502].
EXACT_TABLE Polynomial<5, 5> kSine = {{  // to 2^-68
    {0x1.921fb54442d18p+1, 0x1.1a61d18d1981ap-53},
    {-0x1.4abbce625be53p+2, 0x1.06348d51cb7c9p-52},
    {0x1.466bc6775aae2p+1, -0x1.a14fb0b78964ap-53},
    {-0x1.32d2cce62bd57p-1, 0x1.fc6b4ba058ddep-57},
    {0x1.50783487ec17p-4, 0x1.4227b0d9c8388p-60},
  }, {
    -0x1.e3074fdc50056p-8, 0x1.e8f4338d151ecp-12, -0x1.6fad48490b189p-16,
    0x1.aabbd17c29bebp-21, -0x1.7ed2ac4b4ba2p-26,
}};
EXACT_TABLE Polynomial<10, 4> kFineSine = {{  // to 2^-102
    {0x1.921fb54442d18p+1, 0x1.1a62633145c07p-53},
    {-0x1.4abbce625be53p+2, 0x1.05511c68476c2p-52},
    {0x1.466bc6775aae2p+1, -0x1.6dc0cbddb78cbp-54},
    {-0x1.32d2cce62bd86p-1, 0x1.066847a56663bp-55},
    {0x1.50783487ee782p-4, -0x1.1be157303c943p-58},
    {-0x1.e3074fde8871fp-8, -0x1.88dd9f90863a8p-62},
    {0x1.e8f434d018d63p-12, 0x1.6715c91fe012ap-67},
    {-0x1.6fadb9f15573fp-16, 0x1.a40f416c18203p-70},
    {0x1.aaec32af92d41p-21, -0x1.c88f7e634631dp-76},
    {-0x1.8a404211a537ap-26, 0x1.98033d25c3a42p-80},
  }, {
    0x1.287701da6b369p-31, -0x1.7215ce27e3217p-37, 0x1.858553d078a01p-43,
    -0x1.572ec22a8a3c9p-49,
}};

// atan(t) / t, in t^2, on [0, 0.1717].
EXACT_TABLE Polynomial<6, 9> kAtan = {{  // to 2^-68
    {0x1p+0, -0x1.29bb0c582855bp-74},
    {-0x1.5555555555555p-2, -0x1.52573f1fbe636p-56},
    {0x1.9999999999997p-3, 0x1.5debe1c96dd0fp-60},
    {-0x1.24924924922d8p-3, -0x1.28513fcf232b4p-57},
    {0x1.c71c71c708e3bp-4, 0x1.5275c2581d91ep-58},
    {-0x1.745d1741a5051p-4, -0x1.d623e786226f8p-58},
  }, {
    0x1.3b13b0a5fc99p-4, -0x1.111102c4a1596p-4, 0x1.e1dff026687d7p-5,
    -0x1.af100192783aep-5, 0x1.8539b08fa233bp-5, -0x1.5e6e54980d97p-5,
    0x1.2ca31a864f825p-5, -0x1.ae303deeb9961p-6, 0x1.6b9e9ac0c8a6fp-7,
}};

// erf(x) / x, in x^2, on [0, 0.57].
EXACT_TABLE Polynomial<6, 7> kErf = {{  // to 2^-68
    {0x1.20dd750429b6dp+0, 0x1.1ae32b6120222p-56},
    {-0x1.812746b0379e7p-2, 0x1.f05a1ef02adffp-57},
    {0x1.ce2f21a042be1p-4, 0x1.171ae456104c9p-58},
    {-0x1.b82ce31288b0dp-6, -0x1.cdd2b46cce3ebp-62},
    {0x1.565bcd0e68ff7p-8, 0x1.7d89600234052p-63},
    {-0x1.c02db3ffc1646p-11, 0x1.f792d61a8e968p-70},
  }, {
    0x1.f9a326db24355p-14, -0x1.f4d25751357f1p-17, 0x1.b9e63eaf36626p-20,
    -0x1.5f699c70e458cp-23, 0x1.fbaeaa0268c86p-27, -0x1.487e0dc58b431p-30,
    0x1.3ec956cc0f53dp-34,
}};

// (a + 1/2) erfcx(a), in (a - 4) / (a + 4), on [-1, 1].
EXACT_TABLE Polynomial<15, 16> kErfcx = {{  // to 2^-68
    {0x1.3ba5916e9fd7fp-1, -0x1.aa9c29e655fefp-56},
    {-0x1.1df1ad154a28ep-4, -0x1.235aafded2fd2p-58},
    {0x1.f7f5df66fd7bfp-8, 0x1.7be7212c23238p-62},
    {0x1.16ecefcfa5395p-5, 0x1.90d0dd2f073fep-59},
    {-0x1.9ddb23c3e911ep-5, 0x1.114a41d9f49aap-59},
    {0x1.7fee004e12548p-5, -0x1.f67d02daacbf7p-64},
    {-0x1.0fb06dfe487acp-5, -0x1.1646e9c112027p-59},
    {0x1.3079edf682ba9p-6, -0x1.1851f804f90b2p-62},
    {-0x1.0962388557144p-7, 0x1.1e10b4631370dp-62},
    {0x1.49c672860d427p-9, -0x1.e659521719a7cp-64},
    {-0x1.8d4a997fdf5e5p-12, -0x1.bd8e22de4e9ccp-67},
    {-0x1.a1df2520bac24p-14, 0x1.5def0a6b2a5cap-70},
    {0x1.3be0314d145f1p-14, -0x1.093646c30ca3fp-69},
    {-0x1.99595cf83b4a2p-17, 0x1.2bae90949a4eep-73},
    {-0x1.7881270982327p-18, 0x1.175f283dd562ap-72},
  }, {
    0x1.7f2afa501710cp-19, 0x1.383a566a2cd74p-23, -0x1.bb536577a584fp-22,
    0x1.5401665c356b6p-25, 0x1.ddad152a9165dp-25, -0x1.7dbd1f38d1577p-27,
    -0x1.0e803c91aa606p-27, 0x1.247a57c5404fp-29, 0x1.4e222080607ddp-30,
    -0x1.8941ace539e09p-32, -0x1.a7a1360bb8285p-33, 0x1.d2db9ff2fcd1fp-35,
    0x1.c8baa886da5e6p-36, -0x1.b49712b975825p-38, -0x1.1cb3e3e1746b2p-39,
    0x1.d2406ab0a8d7ap-42,
}};

// lgamma(x) / ((x - 1) (x - 2)), in x - 3/2, on [-0.5, 0.5].
EXACT_TABLE Polynomial<10, 16> kLogGamma = {{  // to 2^-68
    {0x1.eeb95b094c191p-2, 0x1.346a6d9d466cfp-56},
    {-0x1.2aed059bd608ap-3, -0x1.cf835c85dc8d6p-61},
    {0x1.01af62a2929e8p-4, -0x1.7a0f5700d5fccp-58},
    {-0x1.007aa83cee1dfp-5, 0x1.9be599258861cp-59},
    {0x1.1334235278fd3p-6, -0x1.be0125c738c3dp-61},
    {-0x1.34dbda148f46fp-7, -0x1.57a2023997a85p-61},
    {0x1.64f06652432f4p-8, -0x1.c115b2aa8f9b6p-62},
    {-0x1.a503523a443cep-9, 0x1.3e1a24b41ab01p-72},
    {0x1.f814b7c03eb6p-10, -0x1.7bce9bbf22e7bp-64},
    {-0x1.313e885a3f3e4p-10, -0x1.3c9a3e6667769p-64},
  }, {
    0x1.750ae62706a1fp-11, -0x1.cb456a745c9b1p-12, 0x1.1c7474d2436e1p-12,
    -0x1.6232944d7de92p-13, 0x1.bb018cf98711ap-14, -0x1.1620eb1c4cfefp-14,
    0x1.5ea1fbcac5e6ep-15, -0x1.bb38c7116e96cp-16, 0x1.16b3a0d7dc6a2p-16,
    -0x1.61753d3f858bp-17, 0x1.e1dddba62b873p-18, -0x1.367dba77aaeffp-18,
    0x1.e9a9d34975172p-20, -0x1.2780c26edd078p-20, 0x1.324b6ea0d9458p-19,
    -0x1.94e75fe5d78b5p-20,
}};
EXACT_TABLE Polynomial<30, 9> kFineLogGamma = {{  // to 2^-102
    {0x1.eeb95b094c191p-2, 0x1.346863f58b073p-56},
    {-0x1.2aed059bd608ap-3, -0x1.cd3d2ca781e3fp-61},
    {0x1.01af62a2929e8p-4, -0x1.4f325bddaa1abp-58},
    {-0x1.007aa83cee1dfp-5, 0x1.125d1c9cf8fep-60},
    {0x1.1334235278fadp-6, 0x1.d9d861e720b26p-60},
    {-0x1.34dbda148f3d6p-7, 0x1.99118889b608dp-61},
    {0x1.64f06652465f7p-8, 0x1.cac36d2f9fe6cp-62},
    {-0x1.a503523a4e3e4p-9, 0x1.6351e34a9124dp-63},
    {0x1.f814b7bdfbbccp-10, -0x1.82f858dbd4548p-67},
    {-0x1.313e885750bacp-10, 0x1.82a4769df1effp-66},
    {0x1.750ae6a104859p-11, -0x1.d5c3b8b399812p-66},
    {-0x1.cb456b8645727p-12, 0x1.3b73579cf9a7dp-66},
    {0x1.1c74645c54a3cp-12, -0x1.e2f8d1b561b21p-66},
    {-0x1.6232734dccdd6p-13, 0x1.1052dc532a845p-67},
    {0x1.bb048486fe8e5p-14, -0x1.7cdf643a2eb4ap-68},
    {-0x1.1623a158fd15dp-14, -0x1.f15126d97e205p-69},
    {0x1.5e735997255bap-15, -0x1.7f0775858ae3p-72},
    {-0x1.bae9d8adb322cp-16, 0x1.8ef1b6153974p-72},
    {0x1.18a72d2fc180cp-16, -0x1.c3e321dfdfa4fp-71},
    {-0x1.648d2111fea4ap-17, -0x1.4834c43f24dffp-73},
    {0x1.c5fd30a84e4a7p-18, -0x1.9472e90780525p-72},
    {-0x1.219dd43b278ddp-18, -0x1.57bc6e09d1b82p-72},
    {0x1.723411c89211p-19, 0x1.f3bcfc276b082p-73},
    {-0x1.da056e9c49b2p-20, -0x1.42c13b5397a98p-76},
    {0x1.2ff4f92762d94p-20, -0x1.c99b2423bdd0dp-74},
    {-0x1.866c779b04cc3p-21, -0x1.09365d297b5f2p-76},
    {0x1.f62118132c0f7p-22, 0x1.841aa8743180cp-76},
    {-0x1.42e0df06261e8p-22, -0x1.bba913b3cda62p-77},
    {0x1.a0229e682b419p-23, -0x1.28ee77aa7b432p-79},
    {-0x1.0fc8d5511961dp-23, -0x1.ea95291ff2b06p-77},
  }, {
    0x1.5fdf0e5b4b0c3p-24, -0x1.a10abdc3eda9fp-25, 0x1.0aa865b5ca46bp-25,
    -0x1.faa54800ca62dp-26, 0x1.5228c9214cf76p-26, 0x1.d6129119f758cp-31,
    -0x1.26cf4575f3108p-30, -0x1.882fbe654cb96p-27, 0x1.06719cb385ap-27,
}};

// x (lgamma(x) - (x - 1/2) log(x) + x - log(2 pi) / 2), in 1 / x^2, on [0, 0.01].
EXACT_TABLE Polynomial<2, 7> kStirling = {{  // to 2^-68
    {0x1.5555555555555p-4, 0x1.55553396696fcp-58},
    {-0x1.6c16c16c16c16p-9, -0x1.f966dff593b55p-63},
  }, {
    0x1.a01a01a01951ep-11, -0x1.381381354cbbfp-11, 0x1.b951dd0dcd73fp-11,
    -0x1.f6a7d22667af2p-10, 0x1.a38dd7cf23f47p-8, -0x1.d60b1d6671d36p-6,
    0x1.09f105b5dd5bap-3,
}};
EXACT_TABLE Polynomial<8, 7> kFineStirling = {{  // to 2^-102
    {0x1.5555555555555p-4, 0x1.555555555554ep-58},
    {-0x1.6c16c16c16c17p-9, 0x1.f49f4a08d2814p-64},
    {0x1.a01a01a01a01ap-11, 0x1.9ef11b454f423p-71},
    {-0x1.3813813813813p-11, -0x1.cefd758f13d63p-65},
    {0x1.b951e2b18fed1p-11, 0x1.191931793f615p-65},
    {-0x1.f6ab0d998a5aep-10, -0x1.4ea71c1304de2p-65},
    {0x1.a41a419e6fc54p-8, -0x1.89b8f91e90433p-62},
    {-0x1.e4286a591bc95p-6, 0x1.8b7fa71322f84p-60},
  }, {
    0x1.6fe90b758cd1cp-3, -0x1.646d18227fd5dp+0, 0x1.ac2b4c7c26684p+3,
    -0x1.347df4ef5a162p+7, 0x1.ee414617b0f62p+10, -0x1.6dba4345f87d1p+14,
    0x1.4eaa009a05cd3p+17,
}};

// digamma(x) / (x - its zero), in x - 3/2, on [-0.5, 0.5].
EXACT_TABLE Polynomial<11, 17> kDigamma = {{  // to 2^-68
    {0x1.e6f0cbb873616p-1, 0x1.8f6ff72d274bp-55},
    {-0x1.b1cb63005ee96p-2, -0x1.e2e08fd509618p-56},
    {0x1.eca189b8e6f6bp-3, -0x1.4c0a1d3eb056bp-58},
    {-0x1.2feeeb98a7e09p-3, -0x1.f31a2608bf5cdp-57},
    {0x1.8512e59039708p-4, 0x1.65d8739c72797p-58},
    {-0x1.fb4420299e335p-5, 0x1.211952f615d9ap-61},
    {0x1.4de9aa1721c6fp-5, -0x1.7252d339ba8e8p-60},
    {-0x1.b9f8b14d8dc24p-6, 0x1.be0cebb58a353p-60},
    {0x1.256471996bcdep-6, -0x1.08e93c76c84bfp-60},
    {-0x1.863559b4184b7p-7, 0x1.1db55eec116c8p-61},
    {0x1.03c0a6e7b3acp-7, 0x1.70946efbe37a6p-61},
  }, {
    -0x1.5a07f06047321p-8, 0x1.cd21c59b2f8c5p-9, -0x1.33531fa508c1p-9,
    0x1.99b0f2b46781fp-10, -0x1.1118ec38bf489p-10, 0x1.6c1184536a6d3p-11,
    -0x1.e5634465deb41p-12, 0x1.4417cde2c3aaap-12, -0x1.b04b853985ca4p-13,
    0x1.1b43e4c5a28e7p-13, -0x1.78713bf8b3d02p-14, 0x1.1bbc305ad01d4p-14,
    -0x1.7ff890db48f2ap-15, 0x1.c5eebd6f653d1p-17, -0x1.1071d792c7f42p-17,
    0x1.c79b95a442a82p-16, -0x1.38adffa3eb047p-16,
}};
EXACT_TABLE Polynomial<33, 8> kFineDigamma = {{  // to 2^-102
    {0x1.e6f0cbb873616p-1, 0x1.8f70c7a125e6bp-55},
    {-0x1.b1cb63005ee96p-2, -0x1.e2f0bc60e2286p-56},
    {0x1.eca189b8e6f6bp-3, -0x1.73c52f85a8fabp-58},
    {-0x1.2feeeb98a7e09p-3, -0x1.aca61107cb87ap-57},
    {0x1.8512e59039712p-4, 0x1.8db4e2907c695p-58},
    {-0x1.fb4420299e362p-5, -0x1.fb165be8b1b51p-59},
    {0x1.4de9aa1721472p-5, 0x1.bf0b79f01e817p-59},
    {-0x1.b9f8b14d8c0a2p-6, -0x1.d9edf2009a7d8p-60},
    {0x1.25647199a0c8fp-6, -0x1.b02b5921b5c7ap-60},
    {-0x1.863559b4ae892p-7, 0x1.cd160892db6d3p-61},
    {0x1.03c0a6da8fb98p-7, 0x1.6ce020492b3d1p-61},
    {-0x1.5a07f0401a99cp-8, -0x1.151ad03a68ea2p-63},
    {0x1.cd21c9d22f75p-9, 0x1.9133e52a8111dp-66},
    {-0x1.3353243d429e5p-9, 0x1.37765840abc1fp-64},
    {0x1.99b07d8b9a51p-10, 0x1.d406e8c61c58p-65},
    {-0x1.1118780a80112p-10, 0x1.d12c56acdca03p-65},
    {0x1.6c1a59d0b4f3ap-11, -0x1.b1075d4a2ddeap-66},
    {-0x1.e57374828bdc6p-12, 0x1.320237a2e9862p-68},
    {0x1.43a04cdf64c74p-12, 0x1.89f93668a31d3p-68},
    {-0x1.af7ecc9806c58p-13, 0x1.0b3a4aef9e76p-69},
    {0x1.1fa939d8c7469p-13, -0x1.e6ec7668c9a42p-68},
    {-0x1.7f8bc8b0151e4p-14, 0x1.e3f34385d9f2fp-70},
    {0x1.ff64a1eb08ac3p-15, 0x1.042af04fe44d7p-70},
    {-0x1.54edb21d941e6p-15, -0x1.d155c206d3273p-69},
    {0x1.c6922eb92fa45p-16, -0x1.c103484a7ea2cp-70},
    {-0x1.2f0a76a6ede3ap-16, 0x1.460e8f2a927bbp-70},
    {0x1.940d3f6d21e83p-17, 0x1.a0e2a9da67c7p-71},
    {-0x1.0d71790bd77cep-17, -0x1.f7d4b5f19b4fp-71},
    {0x1.67486b739aebep-18, -0x1.056db2d254675p-76},
    {-0x1.dda0b747e89efp-19, 0x1.522b79e7f87aap-75},
    {0x1.3e3a98deac349p-19, 0x1.02cc6c67a4296p-74},
    {-0x1.b2897a7445f78p-20, -0x1.59c899719b71ep-74},
    {0x1.22c303b95e8d8p-20, 0x1.8e41c2bcf6b28p-75},
  }, {
    -0x1.4bdf4f21f7b7fp-21, 0x1.b1b4380ad314fp-22, -0x1.ff402abab47cbp-22,
    0x1.613a15772fee6p-22, 0x1.12b090ea58d53p-24, -0x1.c3fffd55d0aep-25,
    -0x1.b4ee5e8441423p-23, 0x1.2bdcb3f2ef35cp-23,
}};

// x^2 (log(x) - 1 / (2 x) - digamma(x)), in 1 / x^2, on [0, 0.01].
EXACT_TABLE Polynomial<2, 7> kFarDigamma = {{  // to 2^-68
    {0x1.5555555555555p-4, 0x1.5552ee60e57c7p-58},
    {-0x1.111111111111p-7, 0x1.0535d3f30b101p-62},
  }, {
    0x1.041041040eb02p-8, -0x1.1111110abad53p-8, 0x1.f07c1224e6ffp-8,
    -0x1.5991e68642d9bp-6, 0x1.54b4458bc5ff5p-4, -0x1.b5a4181b8e242p-2,
    0x1.107affe2469fep+1,
}};
EXACT_TABLE Polynomial<9, 7> kFineFarDigamma = {{  // to 2^-102
    {0x1.5555555555555p-4, 0x1.555555555554bp-58},
    {-0x1.1111111111111p-7, -0x1.11111101080f7p-63},
    {0x1.041041041041p-8, 0x1.040f348b6eb12p-62},
    {-0x1.1111111111111p-8, -0x1.b2f04c4eb1119p-65},
    {0x1.f07c1f07c1efp-8, -0x1.db03b9f4d2151p-62},
    {-0x1.5995995994003p-6, -0x1.4c838d70a67c6p-60},
    {0x1.55555554391e9p-4, -0x1.17c85132a2c96p-63},
    {-0x1.c5e5e55d0bfddp-2, 0x1.cd526eda72613p-56},
    {0x1.86e7e21b0f917p+1, 0x1.2e6f3df8abc43p-53},
  }, {
    -0x1.a749a8b4e29c5p+4, 0x1.1951fd5b1ab95p+8, -0x1.c07111813ad2fp+11,
    0x1.9bca8cf4badd2p+15, -0x1.8b4a1677649f4p+19, 0x1.44c622bf4eb49p+23,
    -0x1.357bf90343dc3p+26,
}};

// I0(x), in x^2, on [0, 256].
EXACT_TABLE Polynomial<19, 7> kI0 = {{  // to 2^-68
    {0x1p+0, -0x1.dd1fc12275b4cp-71},
    {0x1p-2, 0x1.3a77481d7431ap-68},
    {0x1p-6, -0x1.13e7291fae20ap-68},
    {0x1.c71c71c71c71cp-12, 0x1.df34fc22fd12bp-66},
    {0x1.c71c71c71c71cp-18, 0x1.5166fc9ee3158p-73},
    {0x1.23456789abce1p-24, 0x1.a19306c017111p-81},
    {0x1.02e85c0898b5dp-31, -0x1.f3d41f5682132p-86},
    {0x1.522a43f654984p-39, 0x1.1fa415e05b9f7p-94},
    {0x1.522a43f653ceap-47, 0x1.b426d9dbe6744p-101},
    {0x1.0b313289c3c65p-55, 0x1.ef075001ee01ap-110},
    {0x1.5601885e1c638p-64, 0x1.02b8343c9971ep-118},
    {0x1.69ca9cf67e43ep-73, -0x1.33cd36f7c0637p-127},
    {0x1.4197a7dede6d8p-82, -0x1.d9c88dd03745bp-136},
    {0x1.e7255a7043ef6p-92, -0x1.051f755d04384p-146},
    {0x1.3e22d107dfbd3p-101, 0x1.b3abf246e8d41p-155},
    {0x1.69f80f5ac2c65p-111, 0x1.cbc568f79a0d5p-167},
    {0x1.69f65d5f92409p-121, 0x1.ceb38f99b3281p-175},
    {0x1.40abb061c047cp-131, -0x1.73f2d3aa842c8p-185},
    {0x1.fa597349f736dp-142, -0x1.2c56da9acb145p-196},
  }, {
    0x1.68a1dfe9a05b4p-152, 0x1.c38a58238b745p-163, 0x1.1fed8d5aaae5fp-173,
    0x1.9419780e548e4p-185, 0x1.f3c2068b7fd74p-195, -0x1.7b949e0fd7033p-207,
    0x1.5024b0989b8eep-216,
}};

// I1(x) / x, in x^2, on [0, 256].
EXACT_TABLE Polynomial<18, 7> kI1 = {{  // to 2^-68
    {0x1p-1, 0x1.8387293c9ce6cp-71},
    {0x1p-4, -0x1.d83a85a71bdap-69},
    {0x1.5555555555555p-9, 0x1.5b512b9bd2a09p-63},
    {0x1.c71c71c71c71cp-15, 0x1.4b80938acc6fcp-69},
    {0x1.6c16c16c16c18p-21, 0x1.495fb5e247fd5p-77},
    {0x1.845c8a0ce5117p-28, 0x1.d04324e6cf4c5p-82},
    {0x1.27e4fb7789fffp-35, -0x1.8e360c5e89eb6p-89},
    {0x1.522a43f65403dp-43, -0x1.4b7ecf61aaaaap-97},
    {0x1.2c9758dafab0ap-51, 0x1.489a522b38a03p-105},
    {0x1.ab81ea75b56ccp-60, -0x1.e327a8c2f5e67p-114},
    {0x1.f17697d24bd7dp-69, -0x1.1e405c95af495p-124},
    {0x1.e2637bd2d21fap-78, -0x1.53aa92710bd05p-134},
    {0x1.8bce59616293cp-87, -0x1.b10cef0fd72c2p-141},
    {0x1.165e775da73b8p-96, 0x1.985edef7190aep-150},
    {0x1.53588af5327b2p-106, -0x1.f2ee634064058p-161},
    {0x1.69f671dbcd3a3p-116, -0x1.f91a038dc8186p-170},
    {0x1.54b609b88a628p-126, 0x1.2e4bc2fd0240dp-180},
    {0x1.1cd3c1ac63a04p-136, 0x1.e23e663d95944p-191},
  }, {
    0x1.ac37c29b56091p-147, 0x1.1a4948a2c5bb9p-157, 0x1.79ab7345494e1p-168,
    0x1.1650bd5696aefp-179, 0x1.66ee4a8fcdb5dp-189, -0x1.1cb95831793bcp-201,
    0x1.06bf4fef4429ep-210,
}};

// I0(x) e^-x sqrt(x), in 32 / x - 1, on [-1, 1].
EXACT_TABLE Polynomial<3, 18> kFarI0 = {{  // to 2^-68
    {0x1.9a2444cad63c4p-2, 0x1.84ce520f2cb89p-56},
    {0x1.a7a0f52d8b30ap-10, 0x1.d8152401fa713p-64},
    {0x1.fd45ca44d6e2bp-16, -0x1.5213e086d074fp-70},
  }, {
    0x1.25cd11bbd2b22p-20, 0x1.02d40e5c12127p-24, 0x1.3a08ca2d90451p-28,
    0x1.ef680c315a18bp-32, 0x1.ea528e035b769p-35, 0x1.298591b54b8f1p-37,
    0x1.b41822927ff4cp-40, 0x1.7ee50abed1cccp-42, 0x1.9732aa2127ap-44,
    0x1.ffa10a0a2b9cbp-46, 0x1.25576e994e631p-47, 0x1.36f32b2edf1aap-48,
    0x1.e29c177fb47d8p-48, 0x1.f6e6243c7d844p-49, -0x1.2c68599b7324p-49,
    -0x1.245c0fdea8878p-49, 0x1.ea241423ebedcp-54, 0x1.4f7992ecc4492p-52,
}};

// I1(x) e^-x sqrt(x), in 32 / x - 1, on [-1, 1].
EXACT_TABLE Polynomial<3, 18> kFarI1 = {{  // to 2^-68
    {0x1.93ae76b00177p-2, -0x1.22943cf177dfcp-56},
    {-0x1.38a200a5fb758p-8, 0x1.3bacac205a056p-63},
    {-0x1.a179cca809516p-15, 0x1.c8c813d4fb233p-69},
  }, {
    -0x1.947d7ad1196e1p-20, -0x1.47243a769899p-24, -0x1.792d70913aa27p-28,
    -0x1.1f8e82aff7468p-31, -0x1.15be3f82e5a83p-34, -0x1.4ae67fe74b993p-37,
    -0x1.de07bbcfe2032p-40, -0x1.9ec4821ceed77p-42, -0x1.b483f35b0d3bcp-44,
    -0x1.100f2eea18384p-45, -0x1.37764864bf028p-47, -0x1.440d5bd4ab0b8p-48,
    -0x1.f39ab6ca4f427p-48, -0x1.0730a1c1747dp-48, 0x1.3107c5866d8e6p-49,
    0x1.2df7c6b4dec06p-49, -0x1.ceec57e5657e5p-54, -0x1.575899623551fp-52,
}};

// B(2 j) / (2 j)!, from j = 1.
EXACT_TABLE Pair kBernoulli[] = {
    {0x1.5555555555555p-4, 0x1.5555555555555p-58},
    {-0x1.6c16c16c16c17p-10, 0x1.f49f49f49f49fp-65},
    {0x1.1566abc011567p-15, -0x1.50ffbaa6551p-69},
    {-0x1.bbd779334ef0bp-21, 0x1.4e65f77088199p-75},
    {0x1.66a8f2bf70ebep-26, -0x1.75a7bb0599f07p-80},
    {-0x1.22805d644267fp-31, 0x1.16a73200360d2p-88},
    {0x1.d6db2c4e09162p-37, -0x1.1ed444b9ec588p-95},
    {-0x1.7da4e1f79955cp-42, -0x1.2ff894d037a17p-96},
    {0x1.355871d652e9ep-47, -0x1.88d4ccd141422p-101},
    {-0x1.f57d968caacf1p-53, 0x1.9c31f0af5255fp-108},
    {0x1.967e1f09c376fp-58, -0x1.3ea5a927db8abp-116},
    {-0x1.497d9033a2b5cp-63, -0x1.b843f32aad364p-117},
    {0x1.0b132d7c6ad06p-68, 0x1.01d4526c8e75ep-122},
    {-0x1.b0f72d59f1c16p-74, -0x1.f30b7489fb679p-128},
    {0x1.5ef2da4cca26dp-79, 0x1.6b993adfdd467p-133},
};

// The binary digits of 1 / pi, after 32 zeros.
EXACT_TABLE uint32_t kInversePiWords[] = {
    0x00000000, 0x517cc1b7, 0x27220a94, 0xfe13abe8, 0xfa9a6ee0, 0x6db14acc, 0x9e21c820, 0xff28b1d5,
    0xef5de2b0, 0xdb92371d, 0x2126e970, 0x03249775, 0x04e8c90e, 0x7f0ef58e, 0x5894d39f, 0x74411afa,
    0x975da242, 0x74ce3813, 0x5a2fbf20, 0x9cc8eb1c, 0xc1a99cfa, 0x4e422fc5, 0xdefc941d, 0x8ffc4bff,
    0xef02cc07, 0xf79788c5, 0xad05368f, 0xb69b3f67, 0x93e584db, 0xa7a31fb3, 0x4f2ff516, 0xba93dd63,
    0xf5f2f8bd, 0x9e839cfb, 0xc5294975, 0x35fdafd8, 0x8fc6ae84, 0x2b019823, 0x7e3db5d5,
};

}  // namespace exact::wide
// clang-format on
