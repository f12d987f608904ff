// The C interface to one Verilated model. build.rs defines MODEL, FUNCTIONS and PORTS.
#include <cstring>

#include <verilated_syms.h>
#include <verilated_vcd_c.h>

namespace {

// Storage that has no reset starts random, so that nothing can come to depend on it.
MODEL* create(int seed, void** ports, void** ram) {
    auto context = new VerilatedContext;
    context->threads(1);
    context->randReset(2);
    context->randSeed(seed);
    context->traceEverOn(true);
    auto model = new MODEL(context);
    void* places[] = {PORTS};
    std::memcpy(ports, places, sizeof places);
    *ram = context->scopeFind("TOP.tidewire.control.memory")->varFind("ram")->datap();
    return model;
}

void eval(MODEL* model) { model->eval_step(); }

void trace(MODEL* model, VerilatedVcdC* vcd) {
    Verilated::threadContextp(model->contextp());
    model->trace(vcd, 99);
}

void destroy(MODEL* model) {
    auto context = model->contextp();
    Verilated::threadContextp(context);
    delete model;
    delete context;
    Verilated::threadContextp(Verilated::defaultContextp());
}

}  // namespace

extern "C" {
void* FUNCTIONS[] = {(void*)create, (void*)eval, (void*)trace, (void*)destroy};
}
