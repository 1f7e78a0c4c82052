// Compacts the cells of a prediction map that can yield a box, so that only those are copied to the CPU.

// A cell is kept if any of the `gate` channels from `first` reaches `min_logit`. `records` starts with the
// count, followed by one record per cell: its level, its index in the map, and its values.
KERNEL(select, Map x, int level, int first, int gate, float min_logit, float* records) {
    THREAD_INDEX(cell, x.pixels());
    const Real* values = &x[cell * x.channels];
    bool passes = false;
    for (int channel = first; channel < first + gate; channel++) passes |= float(values[channel]) >= min_logit;
    if (!passes) return;
    float* record = records + 1 + int(atomicAdd(records, 1.0f)) * (2 + x.channels);
    record[0] = level;
    record[1] = cell;
    for (int channel = 0; channel < x.channels; channel++) record[2 + channel] = values[channel];
}
