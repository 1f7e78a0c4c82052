// A stub of the CUDA header of this name, with only the declarations that the SDK's headers need.
typedef struct CUctx_st* CUcontext;
