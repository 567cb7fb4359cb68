// Finds the memory that the next instruction will touch. It leaves out thread-local storage, pushes and pops,
// string instructions, and the masked and scattered accesses of vector code.
#include "../arch.h"

#include <string.h>

// The opcode maps: one byte, 0F, 0F 38 and 0F 3A.
typedef enum { PLAIN, ESCAPED, ESCAPED_38, ESCAPED_3A } opcode_map;
enum { EXTENDS_BASE = 1, EXTENDS_INDEX = 2, STACK_POINTER = 4, FRAME_POINTER = 5 };

static const int register_of[16] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                    REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};

typedef struct {
  opcode_map map;
  uint8_t code;
  bool is_locked, is_16_bit;
  int extensions;
  const uint8_t* modrm;
} opcode;

static bool is_within(int code, int first, int last) { return code >= first && code <= last; }
static bool is_among(int code, const char* codes) { return code && strchr(codes, code); }

static opcode read_opcode(const uint8_t* at) {
  opcode read = {0};
  for (; is_among(*at, "\x66\xF0\xF2\xF3\x2E\x3E"); at++) {
    read.is_locked |= *at == 0xF0;
    read.is_16_bit |= *at == 0x66;
  }
  if ((*at & 0xF0) == 0x40) read.extensions = *at++;
  if (*at == 0xC5) {
    read.map = ESCAPED;
    at += 2;
  } else if (*at == 0xC4) {
    read.map = at[1] & 3;
    read.extensions = ~at[1] >> 5;
    at += 3;
  } else if (*at == 0x0F) {
    read.map = at[1] == 0x38 ? ESCAPED_38 : at[1] == 0x3A ? ESCAPED_3A : ESCAPED;
    at += read.map == ESCAPED ? 1 : 2;
  }
  read.code = *at;
  read.modrm = at + 1;
  return read;
}

static bool takes_operand(opcode op) {
  int code = op.code;
  switch (op.map) {
    case PLAIN:
      return (code < 0x40 && code % 8 < 4) || is_within(code, 0x80, 0x8B) ||
             is_among(code, "\x63\x69\x6B\xC0\xC1\xC6\xC7\xD0\xD1\xD2\xD3\xF6\xF7\xFE\xFF");
    case ESCAPED:
      return is_within(code, 0x10, 0x17) || is_within(code, 0x28, 0x2F) || is_within(code, 0x90, 0x9F) ||
             (is_within(code, 0x40, 0x7F) && code != 0x77) || is_within(code, 0xAF, 0xC7) || code >= 0xD0;
    case ESCAPED_38:
      return !is_within(code, 0x2C, 0x2F) && !is_within(code, 0x8C, 0x93);
    default:
      return true;
  }
}

// An address that is relative to the instruction counts from its end.
static int immediate_bytes(opcode op) {
  int full = op.is_16_bit ? 2 : 4;
  if (op.map != PLAIN)
    return op.map == ESCAPED_3A || (op.map == ESCAPED && is_among(op.code, "\x70\x71\x72\x73\xBA\xC2\xC4\xC5\xC6"));
  if (is_among(op.code, "\xF6\xF7")) return (*op.modrm & 0x30) ? 0 : op.code == 0xF6 ? 1 : full;
  return is_among(op.code, "\x69\x81\xC7") ? full : is_among(op.code, "\x6B\x80\x83\xC0\xC1\xC6");
}

static int32_t four_bytes_at(const uint8_t* at) {
  int32_t value;
  memcpy(&value, at, sizeof value);
  return value;
}

static uintptr_t address_in(opcode op, const greg_t* registers) {
  const uint8_t* at = op.modrm + 1;
  int form = *op.modrm >> 6, base = *op.modrm & 7;
  if (!form && base == FRAME_POINTER) return (uintptr_t)at + 4 + immediate_bytes(op) + four_bytes_at(at);
  uintptr_t address = 0;
  if (base == STACK_POINTER) {
    int index = (*at >> 3 & 7) + (op.extensions & EXTENDS_INDEX ? 8 : 0);
    if (index != STACK_POINTER) address = (uintptr_t)registers[register_of[index]] << (*at >> 6);
    base = *at++ & 7;
    if (!form && base == FRAME_POINTER) return address + four_bytes_at(at);
  }
  address += registers[register_of[base + (op.extensions & EXTENDS_BASE ? 8 : 0)]];
  return address + (form == 1 ? (int8_t)*at : form == 2 ? four_bytes_at(at) : 0);
}

memory_operand next_memory_operand(const ucontext_t* context) {
  opcode op = read_opcode((uint8_t*)program_counter(context));
  if (!takes_operand(op) || *op.modrm >> 6 == 3) return (memory_operand){0};
  bool is_plain = op.map == PLAIN, is_escaped = op.map == ESCAPED;
  // A jump through an import's slot.
  if (is_plain && op.code == 0xFF && (*op.modrm & 0x38) == 0x20) return (memory_operand){0};
  bool swaps = is_plain && is_among(op.code, "\x86\x87");
  return (memory_operand){
      .address = address_in(op, context->uc_mcontext.gregs),
      .is_store = is_among(op.code, is_plain ? "\x88\x89\xC6\xC7" : is_escaped ? "\x11\x13\x17\x29\x7F\xD6" : ""),
      .is_atomic = op.is_locked || swaps,
      .is_exchange = swaps || (op.is_locked && is_escaped && is_among(op.code, "\xB0\xB1"))};
}

uintptr_t argument_at_entry(const ucontext_t* context, int place) {
  static const int first_three[] = {REG_RDI, REG_RSI, REG_RDX};
  return context->uc_mcontext.gregs[first_three[place]];
}
