// Half precision, emulated on the CPU.
#pragma once

using half = _Float16;
