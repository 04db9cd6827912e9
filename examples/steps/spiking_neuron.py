"""A leaky integrate-and-fire neuron. A spike is 0 or 1, and has the gradient of a sigmoid."""

import scanforge as sf


def spiking_neuron(currents, decay, voltage=0.0, threshold=1.0, sharpness=4.0):
    """The last voltage and the spikes, from [batch, time, neurons] and `decay` [neurons]."""

    def step(voltage, current):
        voltage = decay * voltage + current
        smooth = sf.math.sigmoid(sharpness * (voltage - threshold))
        surrogate = smooth - sf.math.stop_gradient(smooth)  # 0, but for its gradient
        spike = sf.math.where(voltage > threshold, 1 + surrogate, surrogate)
        return voltage - threshold * spike, sf.math.astype(spike, currents.dtype)

    return sf.scan(step, voltage, currents, axis=1)
